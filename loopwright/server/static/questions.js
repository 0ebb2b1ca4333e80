// A question that waits for a person, or a wait for a time or a signal.

import { action, Typed } from "./api.js";
import { block, button, field, h, note } from "./shared/dom.js";
import { awaited, caveats } from "./shared/parts.js";

const CHOICES = { approval: ["Approve", "Deny"], guard: ["Go on", "Stop here"], outcome: ["Run it again", "Count it as failed"] };

export function questionCard({ path, kind, question, input, ...rest }, answer) {
  const shown = input === "None" || input === "null" ? "" : input;
  const choice = (label, value, style) => button(label, action(() => answer(value)), style);
  const body = kind === "question" ? [shown && block(shown), form("Answer", "", "Send answer", answer)] : [];
  if (kind !== "question") {
    const [yes, no] = CHOICES[kind];
    const original = shown && block(shown);
    const editor = Object.assign(form("Edited input", shown, "Approve with changes", (text) => answer(edited(text))), { hidden: true });
    const edit = () => {
      [editor.hidden, original.hidden, buttons.firstChild.hidden] = [!editor.hidden, editor.hidden, editor.hidden];
      editor.querySelector("textarea").focus();
    };
    const buttons = h("div.row", {}, choice(yes, true, ".primary"), kind === "approval" && shown && button("Edit", edit), choice(no, false, ".danger"));
    body.push(original, editor, buttons);
  }
  return h("section.card.question", { "aria-label": question }, h("h2.prose", {}, question), note(h("code", {}, path)), caveats(rest), body);
}

export function waitCard(wait, send) {
  const title = `Waiting ${awaited(wait)}`;
  return h("section.card", { "aria-label": title }, h("h2.prose", {}, title), note(h("code", {}, wait.path)), caveats(wait),
    wait.signal && form("Value, as JSON or text", "null", "Send signal", (text) => send(new Typed(text))));
}

/** A typed `true` must not pass for approval of the input as it was. */
const edited = (text) => (["true", "false"].includes(text.trim()) ? text : new Typed(text));

function form(label, text, verb, send) {
  const box = h("textarea.code", { rows: 3, required: true }, text);
  return h("form.stack", { submit: action(() => send(box.value)) }, field(label, box), h("div.row", {}, h("button.primary", {}, verb)));
}
