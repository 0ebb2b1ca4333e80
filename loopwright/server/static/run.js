// One run: its controls and questions, its events as they come, and its report.

import { Activity } from "./activity.js";
import { complain, follow, get, repeat, runPath, stir } from "./api.js";
import { artifactsOf } from "./artifacts.js";
import { chatEntry } from "./chat-form.js";
import { askToFork, controls, givenCard } from "./controls.js";
import { questionList } from "./questions.js";
import { statusOf } from "./runs.js";
import { card, fill, h, plural, refill } from "./shared/dom.js";
import { heading, message, tiles } from "./shared/parts.js";
import { Analysis, output, turns } from "./shared/report.js";
import { fileWarnings } from "./start.js";

export async function showRun(element, id, signal) {
  const [workflows, given] = await Promise.all([get("workflows", signal), givenCard(id, signal)]);
  const view = new RunView(id, workflows, given, signal);
  fill(element, view.parts);
  repeat(1000, signal, () => view.refresh());
  repeat(1000, signal, () => view.refreshReport());
}

class RunView {
  #slots = Object.fromEntries(["header", "usage", "before", "recorded", "chat"].map((name) => [name, h("div.stack")]));
  #cards = Object.fromEntries(["output", "report", "turns"].map((name) => [name, h("div.cards")]));
  #header = { title: h("div", { tabindex: -1 }), buttons: h("div"), lead: h("p.lead", { role: "status" }), advice: h("div.stack", { role: "status" }) };
  #activity = new Activity();
  #scroller = h("div.stack.transcript", { tabindex: 0 }, this.#slots.before, this.#slots.recorded, this.#activity.transcript);
  #talk = card("Activity", this.#activity.progress, this.#scroller, this.#slots.chat);
  #drawn = new Map();
  #questions;
  #cursor = { id: "0" };
  #analysis;
  #live = {};
  #resumedFrom = null;
  #requests = 0;
  #answered = 0;
  #followed = null;
  #following = false;
  #reported = { version: null, due: 0 };

  constructor(id, workflows, given, signal) {
    Object.assign(this, { id, workflows, signal });
    const { output, report, turns } = this.#cards;
    const load = (at, options) => get(`steps/${encodeURIComponent(id)}?${new URLSearchParams({ at, ...options })}`, signal);
    fill(report, (this.#analysis = new Analysis({ load }, signal)).element);
    this.#questions = questionList(id, () => this.refresh());
    const { title, buttons, lead, advice } = this.#header;
    fill(this.#slots.header, h("div.row.spread", {}, title, buttons), lead, advice);
    const warning = fileWarnings.has(id) && h("p.warning", {}, fileWarnings.get(id));
    this.parts = [this.#slots.header, this.#slots.usage, given, warning, this.#activity.warnings, this.#talk, this.#questions.element, output,
      artifactsOf(id, signal), report, turns];
  }

  async refresh() {
    const request = ++this.#requests;
    const run = await get(runPath(this.id), this.signal);
    if (request < this.#answered) return;
    this.#answered = request;
    if (run.updated !== this.run?.updated) stir();
    this.run = run;
    if (run.status === "crashed") this.#activity.onRunFinished(run); // it sent no last event
    this.#draw();
    if (!this.#following && (run.status === "running" || this.#followed !== run.updated)) this.#follow(run.updated).catch(complain);
  }

  /** A long run's report takes a while to build, so it is fetched less often, and not while it is being used. */
  async refreshReport() {
    if (!this.run) await this.refresh();
    const [version, started] = [`${this.run.status} ${this.run.updated}`, performance.now()];
    const inUse = [this.#cards.report, this.#cards.turns].some((part) => part.contains(document.activeElement));
    if (version === this.#reported.version || (this.run.status === "running" && (inUse || started < this.#reported.due))) return;
    this.data = await get(`${runPath(this.id)}/report`, this.signal);
    this.#analysis.show(this.data, this.#fork);
    this.#reported = { version, due: performance.now() + 1000 + 10 * (performance.now() - started) };
    this.#draw();
  }

  async #follow(updated) {
    this.#following = true;
    try {
      await follow(this.id, this.#cursor, this.signal, (event) => this.#handle(event));
      this.#followed = updated;
    } finally {
      this.#following = false;
    }
  }

  #handle(event) {
    this.#activity.handle(event);
    if (event.type === "RunFinished") this.#live.ending = event;
    this.#live.changed ||= ["Question", "RunFinished"].includes(event.type);
    this.#live.frame ||= setTimeout(() => {
      if (this.#live.changed) this.refresh().catch(complain);
      this.#live.frame = this.#live.changed = null;
      this.#draw();
      if (!this.#scroller.matches(":hover, :focus-within")) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    });
  }

  #draw() {
    const { run, data } = this;
    const [slots, cards] = [this.#slots, this.#cards];
    const chats = this.#workflow?.chat;
    const figures = { iterations: run.iterations, elapsed: run.elapsed ?? data?.run.elapsed, usage: run.usage ?? data?.run.usage };
    const streamed = this.#activity.transcript.hasChildNodes();
    const { ending } = this.#live; // it has the whole output, of which the store keeps only the start
    const text = ending?.status === "completed" && run.status === "completed" ? ending.output : run.output;
    this.#drawHeader();
    this.#activity.recall(data?.turns ?? []);
    this.#update(slots.usage, figures, () => tiles(figures));
    const before = data?.conversation.length ? data.conversation : chats && data ? [{ role: "user", text: data.input }] : [];
    this.#update(slots.before, before.length, () => before.map((said) => message(said.role, said.text)));
    const missed = this.#activity.missed(data?.turns ?? []);
    this.#update(slots.recorded, [missed.length, missed.at(-1)?.path], () => missed.length > 0 && turns(data, missed));
    this.#update(cards.turns, [streamed, data?.turn_count], () => streamed && data?.turn_count > 0 &&
      h("details.card", {}, h("summary", {}, h("b", {}, "Recorded model turns")), h("div.stack", {}, turns(data))));
    this.#update(slots.chat, run.session ?? run.status, () => chatEntry(run, this.#workflow));
    const isRepeat = chats && text === data?.turns.at(-1)?.text;
    this.#update(cards.output, [text, isRepeat, run.status], () => !isRepeat && output(run, text));
    this.#scroller.hidden = !this.#scroller.textContent;
    this.#talk.hidden = this.#scroller.hidden && !this.#activity.progress.hasChildNodes() && !slots.chat.hasChildNodes();
    this.#questions.update(run);
  }

  /** Redraw a part only when its facts change, so that focus and half-written text survive. */
  #update(element, facts, render) {
    const key = JSON.stringify(facts);
    if (this.#drawn.get(element) !== key) refill(element, render());
    this.#drawn.set(element, key);
  }

  get #workflow() {
    return this.workflows.find(({ name }) => name === this.run.workflow);
  }

  /** The function that offers a fork at a path, if the run can be forked here. */
  get #fork() {
    return this.#workflow && this.data?.can_fork && ((at) => askToFork(this.#slots.header.parentElement, this.id, this.#workflow, at));
  }

  #drawHeader() {
    const { run } = this;
    const { title, buttons, lead, advice } = this.#header;
    const status = statusOf(run);
    const again = { stopped: "It was resumed, and stopped again. ", failed: "It was resumed, and failed again. ",
      completed: run.passed_over > 0 && `It was retried, and passed over ${plural(run.passed_over, "failure")} again. ` };
    const endedAlike = this.#resumedFrom === status && again[status];
    const done = async (verb) => {
      this.#resumedFrom = null;
      await this.refresh(); // the reading from before must not pass for how it ended this time
      this.#resumedFrom = verb === "resume" ? status : null;
      this.#drawHeader();
    };
    const hadFocus = buttons.contains(document.activeElement);
    this.#update(title, [status, run.model], () => [heading(run, status), run.model && h("p.note", {}, `Model: ${run.model}`)]);
    this.#update(buttons, [status, run.passed_over, Boolean(this.#fork), run.workflow], () => controls(run, this.#workflow, done, this.#fork));
    // Not to the button that takes its place, which a second Enter would press.
    if (hadFocus && !buttons.contains(document.activeElement)) title.focus({ preventScroll: true });
    this.#update(lead, [status, run.message], () => (status === "waiting" ? "Waiting for you." : run.message));
    this.#update(advice, [run.advice, endedAlike], () => (run.advice || endedAlike) &&
      h("p.warning", {}, endedAlike && h("b", {}, endedAlike), run.advice));
  }
}
