// One loop's curves. A point opens its iteration.

import { lineChart } from "./charts.js";
import { card, count, h, note, number, plural } from "./dom.js";
import { openStep, stepLink } from "./links.js";

/** `said` is why it ended. */
export function loopCard(loop, said) {
  const isMeasured = loop.measured > 0 || loop.tolerance != null;
  return card(loop.independent ? "Samples" : isMeasured ? "Convergence" : "Iterations", said && h("p", {}, said), loopCharts(loop));
}

export function loopCharts(loop) {
  const chart = (title, ys, options) => lineChart(title, loop.numbers, ys, { pick: (at) => openStep(`${loop.path}/${at}`), ...options });
  const changeName = { relative: "Relative change", moving_average: "Change in the average", statistical: "Trend" };
  const underway = loop.message ? 0 : 1;
  return [
    findings(loop),
    h("div.charts", {},
      chart(loop.name, loop.metric, { ring: loop.returned, broken: loop.broken }),
      chart(`${changeName[loop.method] ?? "Change"} in ${loop.name}`, loop.change, { level: loop.tolerance }),
      chart("Time per iteration (ms)", loop.seconds.map((s) => s && s * 1000), { failed: loop.failed, fromZero: true })),
    loop.measured > 0 && loop.measured < loop.count - underway &&
      note(`A value of ${loop.name} was recorded in ${count(loop.measured)} of ${plural(loop.count, "iteration")}.`),
    loop.numbers.length < loop.count &&
      note(`${count(loop.numbers.length)} of ${count(loop.count)} iterations are drawn, with the extremes and every error.`),
  ];
}

function findings({ path, best, returned, rate, tolerance, name, broken, evidence }) {
  const link = (iteration) => stepLink(`${path}/${iteration}`, `iteration ${iteration}`);
  return [
    broken.length > 0 && h("p.warning", {}, `${name} is off the scale in ${plural(broken.length, "iteration")}, ` +
      `first as ${broken[0][1]} in `, link(broken[0][0]), "."),
    h("p.findings", {},
      returned != null && h("span", {}, h("b.returned", {}, "Returned "), link(returned)),
      best && h("span", {}, h("b", {}, best.mode === "min" ? "Lowest " : "Highest "), `${name}: ${number(best.value)}, in `, link(best.iteration)),
      tolerance != null && h("span", {}, h("b", {}, "Tolerance "), number(tolerance)),
      rate != null && h("span", {}, h("b", {}, "Rate "), pace(rate))),
    evidence.length > 0 && h("p.findings", { "aria-label": "Evidence" }, h("b", {}, "Evidence"),
      evidence.map(([key, text]) => h("span", {}, h("span.muted", {}, `${key} `), text))),
  ];
}

function pace(rate) {
  if (Math.abs(rate - 1) < 1e-9) return "the change is not shrinking";
  const digits = 3 - Math.min(Math.ceil(Math.log10(Math.abs(rate - 1))), 0); // enough to tell it from 1
  return `the change ${rate < 1 ? "shrinks" : "grows"} ×${number(rate, digits)} an iteration`;
}
