// Learning curves, drawn by uPlot.

import { h, printable } from "./dom.js";
import { card, empty, number } from "./parts.js";

const COLOURS = ["#4c7cf3", "#e8833a", "#2fa57a", "#d6568f", "#8e6ae0", "#b59a1c", "#2ba3c4", "#e5484d"];
const HEIGHT = 260;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 }).format;

let wanted = null;
let drawn = null;

export function curveCard(job, runs, choices, title, subtitle) {
  if (!runs.length) {
    const how = ["A job that writes ", h("code", "metrics.jsonl"), ", as ", h("code", "xcluster train"), " does, gets its curves here."];
    return card(title, null, empty(runs.error ?? how));
  }
  const names = [...new Set(runs.flatMap((run) => Object.keys(run.series)))];
  const metric = [choices.metric, "mean_return", names[0]].find((name) => names.includes(name));
  const shown = runs.filter((run) => metric in run.series);
  wanted = { metric, runs: shown };
  const options = names.map((name) => h("option", { value: name, selected: name === metric }, name));
  const last = shown[0].series[metric].findLast((value) => value != null);
  const summary = `${metric} ${precise(last)} after ${number(shown[0].steps.at(-1))} steps`;
  return card(
    title,
    h("select", { "data-choice": "metric", "aria-label": "Metric" }, options),
    h("p.aside.latest", subtitle && [h("code", subtitle), h("br")], summary),
    h("div.chart", { "data-own": `${job.id} ${metric} ${shown.length}`, role: "img", "aria-label": `${metric} by step` }),
  );
}

/** Call after the page has been updated. */
export function drawCurves() {
  const box = document.querySelector(".chart");
  if (drawn && drawn.root.parentNode !== box) {
    drawn.destroy();
    drawn = null;
  }
  if (!box) return;
  const { metric, runs } = wanted;
  const data = uPlot.join(runs.map((run) => [run.steps, run.series[metric]]));
  const size = { width: box.clientWidth, height: HEIGHT };
  if (!drawn) drawn = new uPlot({ ...size, ...appearance(runs, metric) }, data, box);
  else {
    const { min, max } = drawn.scales.x;
    const zoomed = min > drawn.data[0][0] || max < drawn.data[0].at(-1);
    drawn.setData(data, !zoomed);
    drawn.setSize(size);
  }
}

function appearance(runs, metric) {
  const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(name);
  const axis = {
    stroke: colour("--faint"),
    grid: { stroke: colour("--line"), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map(compact),
  };
  const lines = runs.map((run, index) => ({
    label: printable(runs.length > 1 ? run.run : metric),
    stroke: COLOURS[index % COLOURS.length],
    fill: runs.length > 1 ? undefined : `${COLOURS[0]}18`,
    width: 2,
    spanGaps: true,
    value: (_, value) => (value == null ? "–" : precise(value)),
  }));
  return { scales: { x: { time: false } }, axes: [{ ...axis, size: 30 }, { ...axis, size: 56 }], series: [{ label: "steps" }, ...lines] };
}
