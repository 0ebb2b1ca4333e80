// One loop: its curves, and any one of its iterations.

import { lineChart } from "./charts.js";
import { diff } from "./diff.js";
import { badge, block, button, card, count, field, fill, h, note, number, plural } from "./dom.js";

/** `choice` remembers the iteration across redraws. `fork(path)`, if given, is offered for each. `said` is why it ended. */
export function loopCards(loop, choice, fork, said) {
  const { element, pick } = inspector(loop, choice, fork);
  const chart = (title, ys, options) => lineChart(title, loop.numbers, ys, { pick, ...options });
  const changeName = { relative: "Relative change", moving_average: "Change in the average", statistical: "Trend" };
  const charts = h("div.charts", {},
    chart(loop.name, loop.metric, { best: loop.best, broken: loop.broken }),
    chart(`${changeName[loop.method] ?? "Change"} in ${loop.name}`, loop.change, { level: loop.tolerance }),
    chart("Time per iteration (ms)", loop.seconds.map((s) => s && s * 1000), { failed: loop.failed, fromZero: true }));
  const thinned = loop.numbers.length < loop.count;
  const underway = loop.message ? 0 : 1;
  return [
    card(loop.independent ? "Samples" : loop.best || loop.tolerance != null ? "Convergence" : "Iterations", said && h("p", {}, said), findings(loop, pick), charts,
      loop.measured > 0 && loop.measured < loop.count - underway &&
        note(`A value of ${loop.name} was recorded in ${count(loop.measured)} of ${plural(loop.count, "iteration")}.`),
      thinned && note(`${count(loop.numbers.length)} of ${count(loop.count)} iterations are drawn, with the extremes and every error.`)),
    element,
  ];
}

function findings({ best, rate, tolerance, name, broken, evidence }, pick) {
  const link = (iteration) => button(`iteration ${iteration}`, () => pick(iteration), ".link");
  return [
    broken.length > 0 && h("p.warning", {}, `${name} is off the scale in ${plural(broken.length, "iteration")}, ` +
      `first as ${broken[0][1]} in `, link(broken[0][0]), "."),
    h("p.findings", {},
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

function inspector(loop, choice, fork) {
  const { details } = loop;
  const body = h("div.stack");
  const slider = h("input", { type: "range", min: 0, max: details.length - 1, "aria-label": "Step through iterations",
    input: () => pick(details[slider.value].number) });
  const box = h("input", { type: "number", min: details[0].number, max: details.at(-1).number,
    change: () => pick(Number(box.value)) });

  function show(wanted) {
    const gap = (index) => Math.abs(details[index].number - wanted);
    const index = details.reduce((nearest, _, other) => (gap(other) < gap(nearest) ? other : nearest), 0);
    [slider.value, box.value] = [index, details[index].number];
    slider.setAttribute("aria-valuetext", `iteration ${box.value}`);
    fill(body, gap(index) > 0 && note(`The report does not hold iteration ${wanted}. This is the nearest.`), iteration(details[index]));
  }
  const pick = (wanted) => show((choice.iteration = wanted));
  show(choice.iteration ?? details.at(-1).number);
  const controls = h("div.row", {}, field("Iteration", box), slider,
    fork && button("Fork from here", () => fork(`${loop.path}/${box.value}`)));
  const thinned = details.length < loop.count && note(`${count(details.length)} of ${count(loop.count)} iterations are kept.`);
  return { element: card("State evolution", controls, body, thinned), pick };
}

function iteration({ input, output, errors = [], writes = [], write_count, unknown }) {
  const side = (title, text) => h("div.stack", {}, h("h3", {}, title), text == null ? note("None was recorded.") : block(text));
  const isDraft = input != null && output != null && input !== output && /\s/.test(input) && /\s/.test(output);
  const edits = isDraft && diff(input, output);
  const isRelated = edits && [...edits.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && /[\p{L}\p{N}]/u.test(node.data));
  return [
    errors.map((error) => h("p.error", {}, error)),
    h("div.pair", {}, side("Input", input), side("Output", output)),
    isRelated && [h("h3", {}, "From input to output"), edits],
    h("h3", {}, "State changes"),
    writes.map((write) => [
      h("div.row", {}, h("code", {}, write.key), badge(write.how), h("span.muted", {}, `by ${write.step}${write.since ? `, compared with ${write.since}` : ""}`)),
      write.before != null ? diff(write.before, write.value) : write.value != null && block(write.value),
    ]),
    unknown ? note(`No value was recorded for ${unknown.join(", ")}.`) : !writes.length && note("None was recorded."),
    write_count > writes.length && note(`The first ${writes.length} of ${count(write_count)} are shown.`),
  ];
}
