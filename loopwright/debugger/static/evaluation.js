// The report on an evaluation: its scores, its curve, its frontier and its cases.

import { figure, label, lineChart } from "./charts.js";
import { badge, block, card, count, dollars, duration, fill, h, note, paged, plural } from "./dom.js";
import { stepLink } from "./links.js";

const fixed = (score) => score.toFixed(3);
const legend = { showlegend: true, legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" } };
const axis = (text, more) => ({ title: { text, standoff: 6 }, ...more });

export function evaluationCards({ scores, scoring, notes, curve: points, advice, why, cases }) {
  const score = ([name, { mean, interval: [low, high] }]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, fixed(mean), " ", h("span.note", {}, `95% interval ${fixed(low)} to ${fixed(high)}`)));
  return [
    h("section.stack", { "aria-label": "Scores" }, h("dl.tiles", {}, Object.entries(scores).map(score)),
      scoring.model_calls > 0 && note(`Scoring spent ${plural(scoring.model_calls, "model call")} more. Its cost: ${dollars(scoring.usd)}.`)),
    notes.map((text) => h("p.warning", {}, text)),
    points ? [curve(points), frontier(advice)] : note(why),
    card("Cases", note("The lowest scores come first."), h("div.scrolls", {}, paged(cases, row))),
  ];
}

function curve(points) {
  const xs = points.map(({ iteration }) => iteration);
  const describe = (colour) => ({
    traces: Object.keys(points[0].scores).flatMap((name, index) => {
      const shade = colour(["accent", "good", "warn", "bad"][index % 4]);
      const own = points.map(({ scores }) => scores[name]);
      const band = [...own.map(({ interval }) => interval[0]), ...own.map(({ interval }) => interval[1]).reverse()];
      return [
        { x: [...xs, ...xs.toReversed()], y: band, fill: "toself", fillcolor: `${shade}22`, mode: "none", hoverinfo: "skip", showlegend: false },
        { x: xs, y: own.map(({ mean }) => mean), name: label(name), mode: xs.length < 60 ? "lines+markers" : "lines",
          line: { color: shade, width: 2 }, marker: { size: 5 }, hovertemplate: "%{y:.3f} at %{x}<extra></extra>" },
      ];
    }),
    x: axis("iteration", xs.length < 10 && { dtick: 1 }),
    ...legend,
  });
  const cost = (title, key) => points.at(-1)[key] > 0 && lineChart(title, xs, points.map((point) => point[key]), { fromZero: true });
  return card("Had the loop stopped at each iteration", h("div.charts", {},
    figure("Score, with its 95% interval", 220, describe),
    cost("Dollars for a case", "usd") || cost("Tokens for a case", "tokens"), cost("Runs that got this far", "running")));
}

function frontier({ frontier: rules, rule, current, unit, message, notes, yaml }) {
  const log = rules[0].cost > 0 && current.cost > 20 * rules[0].cost;
  const marks = (name, own, more) => ({ name, x: own.map(({ cost }) => cost), y: own.map(({ score }) => score), mode: "markers",
    text: own.map((each) => label(each.rule)), hovertemplate: "%{text}<br>%{y:.4f} for %{x:,.4~r}<extra></extra>", ...more });
  const describe = (colour) => ({
    traces: [
      marks("frontier", rules, { mode: "lines+markers", line: { color: colour("accent"), width: 2, shape: "hv" } }),
      marks("current", [current], { marker: { symbol: "diamond", size: 10, color: colour("warn") } }),
      marks("advised", [rule], { marker: { symbol: "circle-open", size: 16, color: colour("good"), line: { width: 2 } } }),
    ],
    x: axis(`${unit.replace("usd", "dollars").replace("_", " ")} for a case`, log ? { type: "log", dtick: "D2" } : { rangemode: "tozero" }),
    ...legend,
  });
  const paste = (title, text) => h("div.stack", {}, h("h3", {}, title), block(text));
  return card("Stopping rules", figure(`Score against cost${log ? " (log scale)" : ""}`, 260, describe),
    h("p", {}, message, " ", h("span.muted", {}, "This allows a loss of 0.01. For another, use ", h("code", {}, "loopwright tune"), ".")),
    h("div.pair", {}, paste("Python", rule.rule), paste("YAML", yaml)), notes.map((text) => note(text)));
}

function row(each) {
  const body = h("div.stack");
  const scores = Object.entries(each.scores).map(([name, score]) => `${name} ${+fixed(score)}`).join(" · ");
  return h("details.call", { toggle: () => body.hasChildNodes() || fill(body, details(each)) },
    h("summary", {}, h("code", {}, each.name.slice(0, 40)), h("span.brief", {}, each.input), h("span", {}, scores), badge(each.status)), body);
}

function details({ at, input, expected, output, status, message, seconds, tokens }) {
  const side = (title, text) => text != null && h("div.stack", {}, h("h3", {}, title), block(text));
  return [
    h(status === "completed" ? "p" : "p.error", {}, message),
    note(`${duration(seconds)} · ${count(tokens)} tokens`, at && [" · ", stepLink(at, "Open its steps")]),
    h("div.pair", {}, side("Input", input), side("Expected", expected), side("Output", output)),
  ];
}
