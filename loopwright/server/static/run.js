// One run: its controls and questions, its events as they come, and its report.

import { Activity } from "./activity.js";
import { action, complain, follow, get, post, repeat, runPath } from "./api.js";
import { questionList } from "./questions.js";
import { button, card, fill, h } from "./shared/dom.js";
import { heading, message, tiles } from "./shared/parts.js";
import { analysis, output, turns } from "./shared/report.js";
import { chatForm, open } from "./start.js";

export const statusOf = (run) => (run.status === "running" && run.pending.length ? "waiting" : run.status);

export async function showRun(element, id, signal) {
  const [workflows] = await Promise.all([get("workflows", signal), get(runPath(id), signal)]);
  const view = new RunView(id, workflows, signal);
  fill(element, view.parts);
  repeat(1000, signal, () => view.refresh());
  repeat(1000, signal, () => view.refreshReport());
}

class RunView {
  #slots = Object.fromEntries(["header", "usage", "before", "recorded", "chat"].map((name) => [name, h("div.stack")]));
  #cards = Object.fromEntries(["output", "report", "turns"].map((name) => [name, h("div.cards")]));
  #activity = new Activity();
  #scroller = h("div.stack.transcript", { tabindex: 0 }, this.#slots.before, this.#slots.recorded, this.#activity.transcript);
  #talk = card("Activity", this.#activity.progress, this.#scroller, this.#slots.chat);
  #drawn = new Map();
  #questions;
  #cursor = { id: "0" };
  #choice = {};
  #live = {};
  #requests = 0;
  #followed = null;
  #following = false;
  #reported = { version: null, due: 0 };

  constructor(id, workflows, signal) {
    Object.assign(this, { id, workflows, signal });
    const { output, report, turns } = this.#cards;
    this.#questions = questionList(id, () => this.refresh());
    this.parts = [this.#slots.header, this.#slots.usage, this.#activity.warnings, this.#talk, this.#questions.element, output, report, turns];
  }

  async refresh() {
    const request = ++this.#requests;
    const run = await get(runPath(this.id), this.signal);
    if (request !== this.#requests) return;
    this.run = run;
    if (run.status === "crashed") this.#activity.onRunFinished(run); // it sent no last event
    this.#draw();
    if (!this.#following && (run.status === "running" || this.#followed !== run.updated)) this.#follow(run.updated).catch(complain);
  }

  /** A long run's report takes a while to build, so it is fetched less often, and not while it is being used. */
  async refreshReport() {
    if (!this.run) await this.refresh();
    if (!this.run) return;
    const [version, started] = [`${this.run.status} ${this.run.updated}`, performance.now()];
    const inUse = [this.#cards.report, this.#cards.turns].some((part) => part.contains(document.activeElement));
    if (version === this.#reported.version || (this.run.status === "running" && (inUse || started < this.#reported.due))) return;
    this.data = await get(`${runPath(this.id)}/report`, this.signal);
    const fork = action(async (at) => open(await post(`${runPath(this.id)}/fork`, { at })));
    fill(this.#cards.report, analysis(this.data, this.#choice, this.run.workflow && this.data.can_fork && fork));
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
    const chats = this.workflows.find(({ name }) => name === run.workflow)?.chat;
    const figures = { iterations: run.iterations, elapsed: run.elapsed ?? data?.run.elapsed, usage: run.usage ?? data?.run.usage };
    const streamed = this.#activity.transcript.hasChildNodes();
    const { ending } = this.#live; // it has the whole output, of which the store keeps only the start
    const text = ending?.status === "completed" && run.status === "completed" ? ending.output : run.output;
    this.#update(slots.header, [statusOf(run), run.message], () => this.#header());
    this.#update(slots.usage, figures, () => tiles(figures));
    const before = data?.conversation.length ? data.conversation : chats && data ? [{ role: "user", text: data.input }] : [];
    this.#update(slots.before, before.length, () => before.map((said) => message(said.role, said.text)));
    this.#update(slots.recorded, [streamed, data?.turn_count], () => !streamed && data?.turn_count > 0 && turns(data));
    this.#update(cards.turns, [streamed, data?.turn_count], () => streamed && data?.turn_count > 0 &&
      h("details.card", {}, h("summary", {}, h("b", {}, "Recorded model turns")), h("div.stack", {}, turns(data))));
    const goesOn = run.session ? !["running", "paused"].includes(run.status) : run.status === "completed";
    const earlier = run.session ? { session: run.session } : { after: this.id };
    this.#update(slots.chat, run.status, () => chats && goesOn && chatForm(run.workflow, earlier));
    const isRepeat = chats && text === data?.turns.at(-1)?.text;
    this.#update(cards.output, [text, isRepeat, run.status], () => !isRepeat && output(run, text));
    this.#scroller.hidden = !this.#scroller.textContent;
    this.#talk.hidden = this.#scroller.hidden && !this.#activity.progress.hasChildNodes() && !slots.chat.hasChildNodes();
    this.#questions.update(run);
  }

  /** Redraw a part only when its facts change, so that focus and half-written text survive. */
  #update(element, facts, render) {
    const key = JSON.stringify(facts);
    if (this.#drawn.get(element) !== key) fill(element, render());
    this.#drawn.set(element, key);
  }

  #header() {
    const { run } = this;
    const command = (label, verb, style) => button(label, action(() => this.#send(verb)), style);
    const resumes = run.workflow && !["running", "completed"].includes(run.status);
    return [
      h("div.row.spread", {}, heading(run, statusOf(run)), h("div.row", {},
        resumes && command("Resume", "resume", ".primary"),
        ["running", "paused"].includes(run.status) && command("Stop", "cancel", ".danger"))),
      h("p.lead", { role: "status" }, statusOf(run) === "waiting" ? "Waiting for you." : run.message),
    ];
  }

  async #send(verb) {
    await post(`${runPath(this.id)}/${verb}`);
    await this.refresh();
  }
}
