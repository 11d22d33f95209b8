// Choosing the view, keeping it up to date, and the few things that can be clicked.

import { actors, workers } from "./cluster.js";
import { drawCurves } from "./curves.js";
import { printable, update } from "./dom.js";
import { environments } from "./environments.js";
import { jobs, logs } from "./jobs.js";
import { overview } from "./overview.js";
import { route } from "./parts.js";

const VIEWS = { overview, workers, actors, jobs, environments, logs };
const POLL_MS = 1500;
const PATIENCE_MS = 20000;

const main = document.querySelector("main");
const banner = document.querySelector("#banner");
const known = new Map(); // the latest answer to each request of this view, and the status
let choices = {};
let turn = 0;
let timer;
let heardAt;

class Down extends Error {}

async function request(name, id) {
  let response;
  try {
    const query = id ? `?id=${encodeURIComponent(id)}` : "";
    response = await fetch(`page-data/${name}${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.status === 401) location.reload();
    else if (response.status !== 503 || name !== "status") return await response.json();
  } catch {
    if (name !== "status") return { error: "This cannot be loaded now." };
    throw new Down("The dashboard's own server does not answer");
  }
  throw new Down("The master does not answer");
}

function place() {
  const [name, id = ""] = location.hash.slice(1).split("/");
  const view = Object.hasOwn(VIEWS, name) ? name : "overview";
  try {
    return [view, decodeURIComponent(id)];
  } catch {
    return [view, id];
  }
}

/** With `fresh`, everything is asked for again; without, only what has never been loaded. */
async function render(fresh) {
  const mine = ++turn;
  const [view, id] = place();
  const load = async (name, id) => {
    const key = `${name} ${id ?? ""}`;
    if (fresh || !known.has(key)) known.set(key, await request(name, id));
    return known.get(key);
  };
  const status = await load("status");
  if (fresh) heard(status);
  const content = await VIEWS[view]({ status, choices, id, load });
  if (mine !== turn) return;
  const before = main.querySelector(".log");
  const atEnd = !before || before.scrollTop + before.clientHeight >= before.scrollHeight - 8;
  // A log that somebody has scrolled back in stands still until they return to its end.
  if (!atEnd) for (const part of content) part.querySelector(".log")?.replaceChildren(before.textContent);
  update(main, content);
  const after = main.querySelector(".log");
  if (after && atEnd) after.scrollTop = after.scrollHeight;
  drawCurves();
}

function heard(status) {
  heardAt = new Date();
  banner.hidden = true;
  main.classList.remove("stale");
  document.querySelector("#address").textContent = printable(status.address);
  document.title = `xcluster ${printable(status.address)}`;
}

function showDown(error) {
  if (!(error instanceof Down)) throw error;
  const since = heardAt ? ` What you see is from ${heardAt.toLocaleTimeString()}.` : "";
  banner.textContent = `${error.message}.${since} This page keeps trying.`;
  banner.hidden = false;
  main.classList.add("stale");
}

async function poll() {
  try {
    if (!document.hidden) await render(true).catch(showDown);
  } finally {
    clearTimeout(timer);
    timer = setTimeout(poll, POLL_MS);
  }
}

function enterView() {
  choices = {};
  for (const key of known.keys()) if (key !== "status ") known.delete(key);
  main.replaceChildren();
  for (const tab of document.querySelectorAll("nav a")) {
    if (tab.hash === `#${place()[0]}`) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
}

function choose({ dataset, value }) {
  if (dataset.choice === "filter") delete choices.page;
  choices[dataset.choice] = value;
  render(false).catch(showDown);
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // A page that is neither on loopback nor under TLS has no navigator.clipboard.
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  if (copied || document.execCommand("copy")) button.textContent = "Copied";
}

main.addEventListener("input", ({ target }) => target.dataset.choice && choose(target));
main.addEventListener("click", ({ target }) => {
  if (target.matches("button[data-choice]")) choose(target);
  else if (target.matches("button[data-copy]")) copy(target);
});
main.addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = route(event.target.dataset.view, event.target.querySelector("input").value.trim());
});
addEventListener("hashchange", () => {
  enterView();
  render(false).catch(showDown);
});
addEventListener("resize", drawCurves);
document.addEventListener("visibilitychange", poll);
enterView();
poll();
