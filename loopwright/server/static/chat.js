// A session as one conversation. What has ended comes from the store, and the reply under way from its run's events.

import { Activity } from "./activity.js";
import { action, complain, follow, get, post, repeat, runLink, runPath } from "./api.js";
import { chatLink, messageForm } from "./chat-form.js";
import { questionList } from "./questions.js";
import { statusOf } from "./runs.js";
import { badge, block, button, card, dollars, field, fill, h, keepingPlace, note, paged, plural } from "./shared/dom.js";
import { message, reasoning, toolCall } from "./shared/parts.js";
import { loadChanges } from "./start.js";

const UNENDED = ["running", "paused", "crashed"];
const unsent = new Map(); // by session, what was left in the box

/** The session `name`, or with none the list of sessions. */
export async function showChat(view, name, signal) {
  if (!name) {
    const names = await get("sessions", signal);
    const list = names.length ? paged(names, (each) => h("p", {}, h("a", { href: chatLink(each) }, each))) : note("None yet.");
    return fill(view, h("h1", {}, "Chats"), card("Sessions", list, note("To start one, choose a workflow that chats under New run.")));
  }
  const chat = new Chat(name, await get("workflows", signal), signal);
  await chat.refresh();
  fill(view, chat.element);
  chat.enter();
  repeat(1000, signal, () => chat.refresh());
}

class Chat {
  #exchanges = [];
  #run = null; // the latest message's, unless it is deleted
  #reply = null;
  #requests = 0;
  #sticks = true;
  #status = h("span", { role: "status" });
  #past = h("div.cards");
  #asked = h("div.cards");
  #content = h("div.cards", {}, this.#past, this.#asked);
  #log = h("div.card.transcript", { role: "region", "aria-label": "Conversation", tabindex: 0 }, this.#content);
  #stop = button("Stop", action(() => this.#command("cancel")), ".danger");
  #resume = button("Resume", action(() => this.#command("resume")));
  #picker = h("select");
  #choice = field("Workflow", this.#picker);
  #form = messageForm((text) => this.#send(text), this.#stop, this.#resume, this.#choice);

  constructor(name, workflows, signal) {
    Object.assign(this, { name, signal, workflows: workflows.filter(({ sessions }) => sessions) });
    fill(this.#picker, this.workflows.map((each) => h("option", {}, each.name)));
    this.element = h("div.chat", {}, h("div.title", {}, h("h1", {}, name), this.#status), this.#log, this.#form);
    this.#form.box.value = unsent.get(name) ?? "";
    this.#stickToEnd();
    signal.addEventListener("abort", () => unsent.set(name, this.#form.box.value));
  }

  enter() {
    this.#log.scrollTop = this.#log.scrollHeight;
    this.#form.box.focus();
  }

  async refresh() {
    const [request, start] = [++this.#requests, Math.max(this.#exchanges.length - 1, 0)];
    const fresh = await get(`conversations/${encodeURIComponent(this.name)}?start=${start}`, this.signal);
    const runId = fresh.at(-1)?.run_id;
    const run = runId ? await get(runPath(runId), this.signal) : null;
    if (request !== this.#requests) return;
    if (this.#exchanges.length && this.#exchanges[start].key !== fresh[0]?.key) { // the session was deleted
      this.#exchanges = [];
      fill(this.#past);
      return this.refresh();
    }
    if (runId !== this.#run?.run_id) {
      this.#reply = run && new Reply(runId, this.signal, () => this.refresh());
      this.#keepingFocus(() => fill(this.#asked, this.#reply?.warnings, this.#reply?.questions.element));
    }
    if (run?.pending.length !== this.#run?.pending.length) this.#form.clearRefusal();
    this.#run = run;
    fresh.forEach((facts, index) => {
      const exchange = (this.#exchanges[start + index] ??= new Exchange(facts.key, this.#past));
      const isLast = index === fresh.length - 1;
      exchange.update(facts, isLast && run ? run.pending : [], isLast && facts.is_open && this.#reply?.element);
    });
    this.#keepingFocus(() => this.#drawControls(fresh.at(-1)));
  }

  #drawControls(last) {
    const run = this.#run;
    const status = run ? statusOf(run) : "";
    if (this.#status.textContent !== status) fill(this.#status, status && badge(status));
    this.#reply?.update(run, last.is_open);
    this.#stop.hidden = !UNENDED.includes(run?.status);
    this.#resume.hidden = !(run?.workflow && ["failed", "stopped", "cancelled"].includes(run.status));
    this.#choice.hidden = this.workflows.some(({ name }) => name === run?.workflow);
  }

  /** If `change` takes away what had the focus, the message box gets it. */
  #keepingFocus(change) {
    const before = document.activeElement;
    change();
    if (this.element.isConnected && before !== document.body && !before.checkVisibility()) this.#form.box.focus();
    else if (before !== this.#log && document.activeElement === this.#log) this.#form.box.focus(); // an answered question passed it on
  }

  /** Follow new text, unless the reader has scrolled up. */
  #stickToEnd() {
    const log = this.#log;
    let top = 0;
    log.addEventListener("scroll", () => {
      const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
      if (isAtEnd || log.scrollTop < top) this.#sticks = isAtEnd;
      top = log.scrollTop;
    });
    log.addEventListener("click", ({ target }) => target.closest("summary") && (this.#sticks = false));
    const observer = new ResizeObserver(() => {
      if (!this.#sticks || log.scrollTop < top && log.scrollHeight - log.clientHeight >= top) return; // the latter's event is yet to come
      log.scrollTop = log.scrollHeight;
      top = log.scrollTop;
    });
    for (const part of [log, this.#content]) observer.observe(part);
    this.signal.addEventListener("abort", () => observer.disconnect());
  }

  get #workflow() {
    const named = this.#choice.hidden ? this.#run.workflow : this.#picker.value;
    return this.workflows.find(({ name }) => name === named);
  }

  async #send(input) {
    if (!this.#workflow) throw new Error("none of this server's workflows takes a session.");
    await loadChanges(this.#workflow);
    try {
      await post("runs", { workflow: this.#workflow.name, session: this.name, input });
    } catch (error) {
      throw error.status === 409 && this.#run?.pending.length ? new Error("answer the question above first, or press Stop.") : error;
    }
    this.#sticks = true;
    this.refresh().catch(complain);
  }

  async #command(verb) {
    if (verb === "resume") await loadChanges(this.#workflow);
    await post(`${runPath(this.#run.run_id)}/${verb}`);
    await this.refresh();
  }
}

/** The latest run's questions, and what it has done since it was last started or resumed. */
class Reply {
  element = h("div.stack");
  warnings = h("div.stack");
  #activity;
  #cursor = { id: "0" };
  #isFollowing = false;

  constructor(runId, signal, refresh) {
    Object.assign(this, { runId, signal, refresh, questions: questionList(runId, refresh) });
    this.#restart();
  }

  update(run, isOpen) {
    this.questions.update(run);
    if (run.status === "crashed") this.#activity.onRunFinished(run); // it sent no last event
    if (!isOpen || this.#isFollowing) return;
    this.#isFollowing = true;
    follow(this.runId, this.#cursor, this.signal, (event) => this.#handle(event)).catch(complain).finally(() => (this.#isFollowing = false));
  }

  #restart() {
    this.#activity = new Activity();
    fill(this.element, this.#activity.transcript);
    fill(this.warnings, this.#activity.warnings);
  }

  #handle(event) {
    if (event.type === "RunStarted") this.#restart(); // the session has what came before
    this.#activity.handle(event);
    if (["Question", "RunFinished"].includes(event.type)) this.refresh().catch(complain);
  }
}

/** One message with all that came of it. */
class Exchange {
  #lines = h("div.stack");
  #live = h("div.stack");
  #ending = h("div.stack");
  #link = h("a", {}, "Steps");
  #spent = h("span");
  #drawn = "";

  constructor(key, parent) {
    this.key = key;
    this.element = parent.appendChild(h("div.stack.exchange", {}, this.#lines, this.#live, this.#ending, note(this.#link, this.#spent)));
  }

  update(facts, pending, live) {
    const lines = linesOf(facts, pending);
    const drawn = JSON.stringify([facts, lines, Boolean(live)]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    keepingPlace(this.element, () => { // the stored reply takes the streamed one's place
      fill(this.#lines, lines.map(line));
      if (this.#live.firstChild !== live) fill(this.#live, live);
      fill(this.#ending, ending(facts));
    });
    const { run_id: runId, usage } = facts;
    Object.assign(this.#link, { href: runLink(runId), hidden: !runId });
    fill(this.#spent, usage && [` · ${plural(usage.input_tokens + usage.output_tokens, "token")}`, usage.usd > 0 && ` · ${dollars(usage.usd)}`]);
  }
}

/** A call that a pause kept from running is asked about, and once the run goes on its events tell of it. */
function linesOf({ lines, is_open: isOpen }, pending) {
  const isHeld = (index) => lines[index].state === "not_run" && lines.slice(index).every(({ kind }) => kind === "call");
  const isAsked = ({ name }) => pending.some(({ kind, path }) => kind === "approval" && path.endsWith(`/${name}`));
  return lines.flatMap((each, index) => {
    if (!isHeld(index)) return [each];
    return isOpen ? [] : [isAsked(each) ? { ...each, state: "awaiting_approval", result: "" } : each];
  });
}

function line(each) {
  if (each.kind === "call") return toolCall(each);
  if (each.kind === "reasoning") return reasoning(each.text);
  return each.kind === "note" ? h("p.note.prose", {}, each.text) : message(each.kind, each.text);
}

function ending({ status, message: why, output, lines, other_calls: others, is_open: isOpen, is_kept: isKept }) {
  const start = output?.replace(/…$/, ""); // of a long output the store keeps no more
  const isNews = !isOpen && start && start !== "None" && !lines.some((each) => each.kind !== "user" && (each.text ?? each.result).startsWith(start));
  const hasGoneWrong = !["running", "completed", "paused"].includes(status);
  return [
    others.length > 0 && h("details", {}, h("summary", {}, `${plural(others.length, "other tool call")}, by other agents or attempts`), block(others.join("\n"))),
    isNews && [note(status === "completed" ? "The workflow's output" : "Its output so far"), block(output)],
    hasGoneWrong && h(status === "failed" ? "p.error" : "p.warning", {}, why || `It was ${status}.`),
    !isOpen && !isKept && note("No model replied to this message, so later replies do not know of it."),
  ];
}
