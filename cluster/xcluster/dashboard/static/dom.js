// Building and updating the page. Strings only ever become text nodes, so no name or log line can become markup.

const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

export function printable(text) {
  return String(text).replace(CONTROLS, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** h("a.name", {href}, ...children). Null, false and "" are skipped among the children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(printable(child));
  }
  return element;
}

/** Change only what differs, so that focus, selection and scrolling survive. A data-own element fills itself. */
export function update(parent, children) {
  children.forEach((wanted, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(wanted);
    else if (identity(present) !== identity(wanted)) present.replaceWith(wanted);
    else if (present.nodeType === Node.TEXT_NODE) {
      if (present.data !== wanted.data) present.data = wanted.data;
    } else if (!present.dataset.own && !present.isEqualNode(wanted)) {
      for (const name of present.getAttributeNames()) if (!wanted.hasAttribute(name)) present.removeAttribute(name);
      for (const { name, value } of wanted.attributes) present.setAttribute(name, value);
      update(present, [...wanted.childNodes]);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function identity(node) {
  return `${node.nodeName} ${node.dataset?.own ?? ""} ${node.dataset?.key ?? ""}`;
}
