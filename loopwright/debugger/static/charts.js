// Plotly charts in the page's own colours.

import { h, number } from "./dom.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** Plotly reads some HTML in labels, so a run's text must pass through this. */
export const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

class Chart extends HTMLElement {
  #dark = matchMedia("(prefers-color-scheme: dark)");
  #redraw = () => this.#draw();
  #sizes = new ResizeObserver(this.#redraw);

  connectedCallback() {
    this.#sizes.observe(this);
    this.#dark.addEventListener("change", this.#redraw);
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
    this.#dark.removeEventListener("change", this.#redraw);
    Plotly.purge(this.firstChild);
  }

  #draw() {
    if (!this.clientWidth) return;
    const { traces, x = {}, y = {}, ...rest } = this.describe(colour);
    const axis = { gridcolor: colour("line"), zeroline: false, automargin: true, exponentformat: "power" };
    const layout = {
      width: this.clientWidth,
      height: this.clientHeight,
      margin: { l: 52, r: 12, t: 8, b: 46 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: colour("muted"), family: "system-ui, sans-serif", size: 11 },
      showlegend: false,
      hovermode: "closest",
      xaxis: { ...axis, exponentformat: "none", ...x },
      yaxis: { ...axis, ...y },
      ...rest,
    };
    const plot = this.firstChild;
    Plotly.newPlot(plot, traces, layout, { displayModeBar: false, showTips: false });
    if (this.pick) plot.on("plotly_click", (event) => this.pick(event.points[0].customdata ?? event.points[0].x));
  }
}
customElements.define("loop-chart", Chart);

export function figure(title, height, describe, pick) {
  const chart = h("loop-chart", { role: "img", "aria-label": title, style: `height:${height}px` }, h("div"));
  return h("figure", {}, h("figcaption", {}, title), Object.assign(chart, { describe, pick }));
}

/** A line. `level` is a tolerance to rule across it, `ring` the x that was returned, and `failed` the xs to cross.
`broken` holds `[x, text]` for each value that is off the scale. */
export function lineChart(title, xs, ys, { along = "iteration", level, ring, failed = [], broken = [], fromZero, pick, end, steps } = {}) {
  const values = ys.filter((y) => y != null);
  if (!values.length) return null;
  const positive = [...values, level].filter((y) => y > 0);
  const [least, most] = [Math.min, Math.max].map((end) => positive.reduce((a, b) => end(a, b), positive[0]));
  const log = !fromZero && values.every((y) => y >= 0) && most / least > 100;
  const zeros = log ? xs.filter((_, index) => ys[index] === 0) : [];
  const describe = (colour) => {
    const marks = (x, y, name, marker) => ({ x, y, mode: "markers", marker, hovertemplate: `${name} at %{x}<extra></extra>` });
    const traces = [
      { x: xs, y: log ? ys.map((y) => (y === 0 ? least / 10 : y)) : ys, text: ys.map((y) => y != null && number(y)),
        mode: values.length < 60 ? "lines+markers" : "lines", connectgaps: true,
        hovertemplate: "%{text} at %{x}<extra></extra>",
        line: { color: colour("accent"), width: values.length < 300 ? 2 : 1.25, shape: steps ? "hv" : "linear" }, marker: { size: 5 } },
      marks(zeros, zeros.map(() => least / 10), "exactly 0", { symbol: "triangle-down", size: 8, color: colour("accent") }),
      { ...marks(failed, failed.map(() => 0.04), "error", { symbol: "x", size: 7, color: colour("bad") }), yaxis: "y2" },
      { x: broken.map(([x]) => x), y: broken.map(([, text]) => (text[0] === "-" ? 0.04 : 0.96)), yaxis: "y2", mode: "markers",
        marker: { symbol: "diamond", size: 7, color: colour("bad") }, text: broken.map(([, text]) => text),
        hovertemplate: "%{text} at %{x}<extra></extra>" },
    ];
    const ringed = ys[xs.indexOf(ring)];
    if (ringed != null) {
      const marker = { symbol: "circle-open", size: 13, color: colour("good"), line: { width: 2 } };
      traces.push(marks([ring], [log ? ringed || least / 10 : ringed], "returned", marker));
    }
    if (level != null && (level > 0 || !log)) {
      traces.push({ x: [xs[0], xs.at(-1)], y: [level, level], mode: "lines+text", text: ["tolerance", ""], hoverinfo: "y",
        textposition: "top right", textfont: { color: colour("warn") }, line: { color: colour("warn"), dash: "dash", width: 1.5 } });
    }
    const whole = along === "iteration" && xs.at(-1) - xs[0] < 10 ? { dtick: 1 } : {};
    const decades = log && most / least < 1e5 ? { dtick: 1 } : {};
    return {
      traces,
      x: { title: { text: along, standoff: 6 }, ...whole, ...(end && { range: [0, end * 1.02] }) },
      y: { type: log ? "log" : "linear", ...(fromZero && most && { range: [0, most * 1.12] }), ...decades },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    };
  };
  return figure(log ? `${title} (log scale)` : title, 220, describe, pick);
}

const MOST_ROWS = 12;

/** A lane for each agent, with a row for each of its calls that overlap. */
export function timelineChart(agents, bars, pick) {
  const [rows, ticks, names] = [new Map(), [], []];
  let top = 0;
  for (const agent of agents) {
    const ends = [];
    for (const bar of bars.filter((bar) => bar[0] === agent)) {
      let row = ends.findIndex((end) => end <= bar[2] + 2e-6);
      if (row < 0) row = ends.length < MOST_ROWS ? ends.length : ends.indexOf(Math.min(...ends));
      ends[row] = bar[2] + bar[3];
      rows.set(bar, top + row);
    }
    ticks.push(top);
    names.push(label(agent.split("/").slice(-2).join("/")));
    top += ends.length;
  }
  const shades = { iteration: "muted", done: "accent", failed: "bad", unfinished: "warn" };
  const describe = (colour) => ({
    traces: Object.entries(shades).map(([outcome, shade]) => {
      const own = bars.filter((bar) => bar[4] === outcome);
      return { type: "bar", orientation: "h", name: outcome, width: 0.66, y: own.map((bar) => rows.get(bar)),
        base: own.map((bar) => bar[2]), x: own.map((bar) => bar[3]), hovertext: own.map((bar) => label(bar[1])), hoverinfo: "text", customdata: own.map((bar) => bar[1]),
        marker: { color: colour(`${shade}-soft`), line: { color: colour(shade), width: outcome === "failed" ? 2 : 1 } } };
    }),
    barmode: "overlay",
    showlegend: true,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    x: { title: { text: "seconds of running time", standoff: 6 }, rangemode: "tozero" },
    y: { tickvals: ticks, ticktext: names, range: [top - 0.4, -0.6], showgrid: false, fixedrange: true, ticklabelstandoff: 8 },
  });
  return figure("Each call, by when it ran", 92 + top * 24, describe, pick);
}
