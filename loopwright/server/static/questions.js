// The questions that wait for a person, and the waits for a time or a signal.

import { action, post, runPath, Typed } from "./api.js";
import { schemaFields, strictJson, textField } from "./schema.js";
import { block, button, fill, h, note } from "./shared/dom.js";
import { awaited, caveats } from "./shared/parts.js";

const CHOICES = { approval: ["Approve", "Deny"], guard: ["Go on", "Stop here"], outcome: ["Run it again", "Count it as failed"] };
const WAITS_SHOWN = 20;
const drafts = new Map(); // the cards that have been typed in, which outlast their view

/** A run's questions and waits. Call `update` with each reading of the run. `onSent` is called after an answer or a signal. */
export function questionList(runId, onSent) {
  const element = h("div.cards", { "aria-live": "polite" });
  const shown = new Map();
  const update = ({ status, pending, waits }) => {
    const open = new Map([...pending, ...waits.slice(0, WAITS_SHOWN)].map((each) => [keyOf(runId, each), each]));
    for (const [key, facts] of open) {
      if (!shown.has(key)) {
        shown.set(key, drafts.get(key) ?? new Card(runId, facts));
        element.append(shown.get(key).element);
      }
      shown.get(key).update(facts, onSent);
    }
    for (const [key, card] of shown) {
      // A run that was resumed with one answer lists its other questions only as it comes to them again.
      card.unlisted.hidden = open.has(key);
      if (open.has(key) || (status === "running" && card.isInUse)) continue;
      shown.delete(key);
      card.remove();
    }
  };
  return { element, update };
}

const keyOf = (runId, { id, path, signal }) => JSON.stringify([runId, path, id ?? signal]);
const jsonOrText = (text) => new Typed(text).json;
/** A typed `true` must not pass for approval of the input as it was. */
const editedInput = (text) => (["true", "false"].includes(text.trim()) ? JSON.stringify(text) : jsonOrText(text));

class Card {
  unlisted = note("The run is not waiting for this at the moment.");
  #heading = h("h2.prose");
  #caveats = h("div.stack");
  #status = h("div.stack");
  #isSent = false;
  #facts = {};
  #runId;
  #key;
  #onSent;

  constructor(runId, facts) {
    [this.#runId, this.#key] = [runId, keyOf(runId, facts)];
    const body = !facts.id ? this.#signal(facts) : facts.kind === "question" ? this.#question(facts) : this.#decision(facts);
    const input = () => {
      this.#isSent = false;
      drafts.set(this.#key, this);
    };
    this.element = h(facts.id ? "section.card.asks.question" : "section.card.asks", { tabindex: -1, input },
      this.#heading, note(h("code", {}, facts.path)), this.#caveats, body, this.#status, this.unlisted);
  }

  get isInUse() {
    return !this.#isSent && (drafts.has(this.#key) || this.element.contains(document.activeElement));
  }

  update(facts, onSent) {
    const before = this.#facts;
    [this.#facts, this.#onSent] = [facts, onSent];
    if (JSON.stringify(facts) === JSON.stringify(before)) return;
    const title = facts.question ?? `Waiting ${awaited(facts)}`;
    this.element.setAttribute("aria-label", title);
    fill(this.#heading, title);
    fill(this.#caveats, caveats(facts));
    if (facts.refused && facts.refused !== before.refused) {
      this.#isSent = false;
      fill(this.#status);
    }
  }

  /** The focus goes to a card and not to its button, so that a second Enter approves nothing. */
  remove() {
    const { element } = this;
    const next = element.nextElementSibling ?? element.previousElementSibling ?? element.parentElement?.closest("[tabindex]");
    if (element.contains(document.activeElement)) next?.focus({ preventScroll: true });
    element.remove();
    fill(this.#status);
    this.#isSent = false;
  }

  #signal({ signal }) {
    return signal && this.#form("Send signal", textField("Value", "JSON, or else text", jsonOrText, "null"));
  }

  #question({ input, answer_schema: schema }) {
    const fields = schema ? schemaFields("Answer", schema) : textField("Answer", "text", JSON.stringify);
    return [shownInput(input), fields.isCompound ? this.#formOrJson(fields, schema) : this.#form("Send answer", fields),
      fields.isJson && shownSchema(schema)];
  }

  /** JSON can say what the fields cannot, such as an empty text or a key that the schema does not list. */
  #formOrJson(fields, schema) {
    const json = textField("Answer as JSON", "", strictJson);
    let copied = "";
    const swap = () => {
      if (json.box.value === copied) json.box.value = copied = fields.draft();
      for (const form of forms) form.hidden = !form.hidden;
      forms.find(({ hidden }) => !hidden).querySelector("input, select, textarea, button").focus();
    };
    const forms = [this.#form("Send answer", fields, button("Write JSON", swap)), this.#form("Send answer", json, button("Use the form", swap))];
    json.element.after(shownSchema(schema));
    forms[1].hidden = true;
    return forms;
  }

  #decision({ kind, input }) {
    const [yes, no] = CHOICES[kind];
    const original = shownInput(input);
    const choice = (label, value, style) => button(label, action(() => this.#submit(`${value}`)), style);
    const [label, verb, field] = kind === "outcome"
      ? ["It finished", "Use this output", textField("Its output", "JSON, or else text", (text) => `{"output":${jsonOrText(text)}}`)]
      : ["Edit", "Approve with changes", textField("Edited input", "JSON, or else text", editedInput, input)];
    const swap = () => {
      [form.hidden, buttons.hidden] = [buttons.hidden, form.hidden];
      if (kind === "approval") original.hidden = buttons.hidden;
      (form.hidden ? opener : field.box).focus();
    };
    const opener = (kind === "outcome" || (kind === "approval" && original)) && button(label, swap);
    const buttons = h("div.row", {}, choice(yes, true, ".primary"), opener, choice(no, false, ".danger"));
    const form = opener && Object.assign(this.#form(verb, field, button("Back", swap)), { hidden: true });
    return [original, form, buttons];
  }

  #form(verb, fields, other) {
    const submit = action(async () => {
      const json = fields.read();
      if (json !== undefined) await this.#submit(json, fields.refuse);
      if (form.contains(document.activeElement)) form.querySelector("[aria-invalid]")?.focus();
    });
    const keydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
    const form = h("form.stack", { submit, keydown }, fields.element, h("div.row", {}, h("button.primary", {}, verb), other));
    return form;
  }

  async #submit(json, refuse = null) {
    const { id, signal } = this.#facts;
    const value = new Typed(json);
    const edited = new Promise((resolve) => this.element.addEventListener("input", resolve, { once: true }));
    fill(this.#status);
    try {
      await post(`${runPath(this.#runId)}/${id ? "answer" : "signal"}`, id ? { id, value } : { name: signal, value });
    } catch (error) {
      const [, reason] = error.message.match(/^the answer to .*? was refused: (.*)/s) ?? [];
      return reason && refuse ? refuse(reason) : fill(this.#status, h("p.error", {}, error.message));
    }
    this.#isSent = true;
    fill(this.#status, note("Sent."));
    await Promise.race([this.#onSent(), edited]); // a second press is ignored meanwhile, unless it has another value
  }
}

const shownSchema = (schema) => h("details", {}, h("summary", {}, "Schema"), block(JSON.stringify(schema, null, 2)));
const shownInput = (input) => !["", "None", "null"].includes(input) && block(input);
