// What a run is doing, from its events.

import { count, duration, fill, h, note, number } from "./shared/dom.js";
import { message, reasoning, toolCall } from "./shared/parts.js";

const turnOf = (path) => path.replace(/\/model$/, "");
const callKey = (turn, index) => `${turn}/ call ${index}`;

export class Activity {
  progress = h("div.stack");
  warnings = h("div.stack", { role: "status" });
  transcript = h("div.stack");
  #bars = new Map();
  #warned = new Map();
  #open = new Map(); // by path, what a model is writing or a tool is doing
  #heard = new Set(); // the turns that have sent an event

  handle(event) {
    this[`on${event.type}`]?.(event);
  }

  onRunStarted() {
    // A reply that was cut off is asked for again, so its text must not be added to.
    for (const [key, part] of this.#open) if (!part.call) this.#open.delete(key);
    if (this.transcript.hasChildNodes()) this.transcript.append(note("Resumed."));
    fill(this.warnings);
    this.#warned.clear();
  }

  onRunFinished({ status }) {
    fill(this.progress);
    this.#bars.clear();
    for (const { call, element } of this.#open.values()) {
      const ended = ["done", "failed", "denied"].includes(call?.state);
      if (call && !ended && status !== "paused") toolCall(Object.assign(call, { state: "interrupted" }), element);
    }
  }

  onGap() {
    this.transcript.append(note("Some events are no longer held. What the run recorded is below."));
  }

  onGuardWarning({ path, guard, message }) {
    fill(this.#slot(this.#warned, `${guard} ${path}`, this.warnings, "p.warning"), message);
  }

  onProgress({ path, iteration, total, metric, stage, eta }) {
    const facts = [`${count(iteration)}${total ? ` of ${count(total)}` : ""} done`, metric != null && `metric ${number(metric)}`,
      stage, eta > 1 && `about ${duration(eta)} left`];
    fill(this.#slot(this.#bars, path.replace(/\/\d+(?=\/)/g, ""), this.progress, "div.row"), h("code", {}, path),
      h("progress", { "aria-label": path, max: total, value: total ? iteration : null }),
      h("span.muted", {}, facts.filter(Boolean).join(" · ")));
  }

  onTextDelta({ path, text }) {
    this.#heard.add(turnOf(path));
    this.#part(`${path}/ text`, () => message("assistant")).element.append(text);
  }

  onThinkingDelta({ path, text }) {
    this.#part(`${path}/ thinking`, reasoning).element.lastChild.append(text);
  }

  onToolCallUpdate({ path, index, name, state, text, denied }) {
    // Arguments come from TURN/model, and all else from TURN/INDEX/TOOL.
    const streams = state === "arguments";
    const turn = path.split("/").slice(0, streams ? -1 : -2).join("/");
    this.#heard.add(turn);
    const part = this.#part(callKey(turn, index), () => toolCall({ name, state, arguments: "" }));
    if (streams && part.call?.state !== state) part.call = null;
    const call = (part.call ??= { arguments: "" });
    if (state === "done" || state === "failed") call.result = text;
    else call.arguments = streams ? call.arguments + text : text;
    part.source = streams ? path : null;
    toolCall(Object.assign(call, { name: name || call.name, state: denied ? "denied" : state }), part.element);
  }

  /** The event of a call that was cut off says that it awaits approval, as if it had not begun. */
  onQuestion({ path, kind }) {
    const part = kind === "outcome" && this.#open.get(callKey(...path.match(/^(.*)\/(\d+)\/[^/]+$/)?.slice(1) ?? []));
    if (part?.call) toolCall(Object.assign(part.call, { state: "may_have_run" }), part.element);
  }

  /** A call that is replayed sends only its result, so its arguments come from the recorded `turns`. */
  recall(turns) {
    for (const { path, calls } of turns) {
      for (const [index, recorded] of calls.entries()) {
        const part = this.#open.get(callKey(turnOf(path), index));
        if (part?.call?.name !== recorded.name || part.call.arguments || !recorded.arguments || part.source) continue;
        toolCall(Object.assign(part.call, { arguments: recorded.arguments }), part.element);
      }
    }
  }

  /** Those of the recorded `turns` that came before the first event, as when another process began the run. */
  missed(turns) {
    const first = turns.findIndex(({ path }) => this.#heard.has(turnOf(path)));
    return first < 0 ? turns : turns.slice(0, first);
  }

  onRetrying({ path, attempt, error }) {
    for (const [key, part] of this.#open) {
      if (!key.startsWith(`${path}/`) && part.source !== path) continue;
      if (!part.call || part.source) part.element.remove(); // a call that began stays on show
      this.#open.delete(key);
    }
    this.transcript.append(h("p.warning", {}, `${path} failed (${error}). Attempt ${attempt} follows.`));
  }

  #part(key, make) {
    if (!this.#open.has(key)) this.#open.set(key, { element: this.transcript.appendChild(make()) });
    return this.#open.get(key);
  }

  #slot(slots, key, parent, tag) {
    if (!slots.has(key)) slots.set(key, parent.appendChild(h(tag)));
    return slots.get(key);
  }
}
