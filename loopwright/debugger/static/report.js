// The whole report on a run.

import { lineChart, timelineChart } from "./charts.js";
import { block, card, count, dollars, duration, field, fill, h, note, paged, plural, refill, table } from "./dom.js";
import { evaluationCards } from "./evaluation.js";
import { heldSteps } from "./held.js";
import { Inspector } from "./inspector.js";
import { openStep, stepLink } from "./links.js";
import { loopCard } from "./loop.js";
import { awaited, caveats, heading, tiles, turn } from "./parts.js";

export function showReport(main, data) {
  const { run } = data;
  const analysis = new Analysis(heldSteps(data));
  const isUnscored = data.evaluation?.complete === false;
  fill(main,
    h("header.stack", {}, heading(run, isUnscored ? run.status.replace("completed", "unscored") : run.status),
      h(isUnscored ? "p.warning" : "p.lead", {}, run.message), tiles(run)),
    run.pending.map((question) => [h("p.warning", {}, `${question.path} asks: ${question.question}`), caveats(question)]),
    run.waits.slice(0, 20).map((wait) => [h("p.warning", {}, `${wait.path} waits ${awaited(wait)}`), caveats(wait)]),
    analysis.element,
    data.turn_count > 0 && card("Model turns", turns(data)),
    h("div.pair", {}, data.input !== "null" && card("Input", block(data.input), whole(data.input)), output(run, run.output)));
  analysis.show(data);
}

const whole = (text) => /…( \[[\d,]+ more characters\])?$/.test(text) && text.length > 2000 && h("p", {}, stepLink("", "Show all of it"));

export function output({ status }, text) {
  const isNothing = [null, "", "None", "null"].includes(text);
  return !isNothing && card(status === "completed" ? "Output" : "Output so far", block(text), whole(text));
}

export function turns(data, shown = data.turns) {
  const thinned = data.turns.length < data.turn_count;
  return [thinned && note(`${count(data.turns.length)} of ${count(data.turn_count)} turns are kept.`), paged(shown, turn)];
}

/** The cards that both views share. The inspector stays in place, with its step and focus, when the rest is redrawn. */
export class Analysis {
  #above = h("div.cards");
  #below = h("div.cards");
  #choice = {};

  /** `source` gives the inspector its steps. */
  constructor(source, signal) {
    this.inspector = new Inspector(source, signal);
    this.element = h("div.cards", { hidden: true }, this.#above, this.inspector.element, this.#below);
  }

  /** `fork(path)`, if given, is offered at each step. */
  show(data, fork = null) {
    this.element.hidden = false;
    refill(this.#above,
      data.partial && h("p.warning", {}, "This run kept only what resuming needs. Its totals are whole, " +
        "but the iterations, timeline, errors and profile below cover only the steps since each loop's last checkpoint."),
      data.evaluation && evaluationCards(data.evaluation),
      data.loops.length > 0 && loops(data, this.#choice));
    refill(this.#below, overview(data));
    return this.inspector.refresh(data.opens_at, fork);
  }
}

function overview(data) {
  const axes = { along: "seconds", fromZero: true, end: data.run.elapsed };
  const overTime = (title, series) => lineChart(title, ...series, axes);
  const soFar = (title, [xs, ys]) => xs.length > 0 && lineChart(title, [0, ...xs, axes.end], [0, ...ys, ys.at(-1)], { ...axes, steps: true });
  const failed = data.errors.map(([, at]) => at);
  const resources = [
    overTime("Memory of the process (MB)", data.memory),
    overTime("CPU of the process (% of a core)", data.cpu),
    soFar("Tokens so far", data.tokens),
    soFar("Errors so far", [failed, failed.map((_, index) => index + 1)]),
  ].filter(Boolean);
  return [
    data.errors.length > 0 && card("Errors", note(`${count(data.errors.length)} in all, handled or not.`), errors(data.errors)),
    h("div.aside", {}, card("Workflow", tree(data.tree)), card("Timeline", timeline(data))),
    resources.length > 0 && card("Over the run", h("div.charts", {}, resources)),
    data.waits.length > 0 && card("Waits and questions", waits(data)),
    data.profile.length > 0 && card("Profile", profile(data.profile)),
  ];
}

function loops(data, choice) {
  const body = h("div.cards");
  const show = () => {
    const loop = data.loops.find(({ label }) => label === choice.loop) ?? data.loops[0];
    return fill(body, loopCard(loop, !data.run.message.startsWith(loop.message) && loop.message));
  };
  const change = ({ target }) => {
    choice.loop = target.value;
    show();
  };
  const options = data.loops.map(({ label, ...loop }) =>
    h("option", { value: label, selected: label === choice.loop }, `${label}: ${plural(loop.count, "iteration")}`));
  const some = data.loop_count > options.length && note(`${options.length} of ${count(data.loop_count)} loops are listed. The others have their curves in their steps.`);
  return [options.length > 1 && h("div.row", {}, field("Loop", h("select", { change }, options)), some), show()];
}

function tree(nodes, parent = "") {
  const children = nodes.filter(({ path }) => path.slice(0, Math.max(path.lastIndexOf("/"), 0)) === parent);
  return children.length > 0 && h("ul.tree", {}, children.map(({ path, type, at }) => {
    const name = h("code", {}, path.split("/").at(-1));
    return h("li", {}, at ? stepLink(at, name) : name, " ", h("span.muted", {}, type), tree(nodes, path));
  }));
}

function timeline({ timeline: { bars, count: all } }) {
  if (!bars.length) return note("No step has finished yet.");
  const byStart = [...bars].sort((a, b) => a[2] - b[2] || a[0].length - b[0].length);
  const agents = [...new Set(byStart.map(([agent]) => agent))];
  return [timelineChart(agents, bars, openStep), bars.length < all && note(`${count(bars.length)} of ${count(all)} are drawn, with the longest.`)];
}

function waits({ waits: rows, wait_count: all }) {
  const lines = rows.map(([path, text]) => h("p", {}, stepLink(path), `: ${text.replace(/^(for|until) /, "waits $&")}`));
  return [h("div.scrolls", { tabindex: 0 }, lines), rows.length < all && note(`The last ${count(rows.length)} of ${count(all)}.`)];
}

function errors(rows) {
  const row = ([path, at, text, link]) => h("p.error", {}, stepLink(link, h("code", {}, path)), ` at ${duration(at)}: ${text}`);
  return h("div.scrolls", { tabindex: 0 }, paged(rows, row));
}

function profile(rows) {
  return table(["Step", "Calls", "Errors", "Total", "p50", "p95", "Tokens", "Cost"], rows.map((row) => [
    h("code", {}, row.step), count(row.calls), count(row.errors),
    ...[row.total, row.p50, row.p95].map(duration), count(row.tokens), dollars(row.usd),
  ]));
}
