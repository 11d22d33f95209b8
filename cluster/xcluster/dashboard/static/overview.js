// The first view: the totals, what needs attention, and the latest job.

import { problems, someWorkers } from "./cluster.js";
import { h } from "./dom.js";
import { latestCurve } from "./jobs.js";
import { number } from "./parts.js";

const SHOWN_WORKERS = 8;

function tile(view, label, value, detail) {
  return h("a.tile", { href: `#${view}` }, h("span.aside", label), h("strong", value), h("span.aside", detail));
}

function byState(view, label, rows, usual, more = []) {
  const counts = new Map();
  for (const { state } of [...rows, ...more]) counts.set(state, (counts.get(state) ?? 0) + 1);
  const others = [...counts].filter(([state]) => state !== usual).map(([state, n]) => `${number(n)} ${state}`);
  return tile(view, `${label} ${usual}`, number(counts.get(usual) ?? 0), others.join(", "));
}

function slots(label, { free, total }) {
  return tile("workers", `${label} free`, number(free), `of ${number(total)}`);
}

export async function overview(context) {
  const { status } = context;
  const tiles = [
    byState("workers", "Workers", status.workers, "ready", status.refused.map(() => ({ state: "refused" }))),
    slots("CPU slots", status.cpus),
    status.gpus.total > 0 && slots("GPUs", status.gpus),
    byState("actors", "Actors", status.actors, "running"),
    byState("jobs", "Jobs", status.jobs, "running"),
  ];
  return [h("div.tiles", tiles), h("div.pair", await latestCurve(context), problems(status)), someWorkers(status, SHOWN_WORKERS)];
}
