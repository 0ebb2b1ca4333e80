// Starting a run, or a chat.

import { action, get, post, runLink, Typed } from "./api.js";
import { card, field, fill, h, note } from "./shared/dom.js";

export const open = ({ run_id }) => (location.hash = runLink(run_id));

export async function showStart(view) {
  const workflows = await get("workflows");
  const body = h("div.stack");
  const choose = () => {
    const workflow = workflows[picker.selectedIndex];
    fill(body, workflow.description && note(workflow.description), workflow.chat ? chatForm(workflow.name, workflow.sessions && { session: newSession() }) : runForm(workflow));
  };
  const picker = h("select", { change: choose }, workflows.map(({ name }) => h("option", {}, name)));
  fill(view, h("h1", {}, "New run"), card("Start", field("Workflow", picker), body));
  choose();
}

function runForm({ name, input }) {
  const box = h("textarea.code", { rows: 6, placeholder: input });
  const submit = action(async () => open(await post("runs", { workflow: name, ...(box.value && { input: new Typed(box.value) }) })));
  return h("form.stack", { submit }, field("Input", box), note("JSON, or else text. Leave it empty for the workflow's own input."),
    h("div.row", {}, h("button.primary", {}, "Run")));
}

const newSession = () => `chat-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;

/** `earlier` is the `session` that the message goes to, or the run that it comes `after`. */
export function chatForm(workflow, earlier) {
  const keydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    box.form.requestSubmit();
  };
  const box = h("textarea", { rows: 2, required: true, keydown });
  const submit = action(async () => open(await post("runs", { workflow, ...earlier, input: box.value })));
  return h("form.stack", { submit }, field("Message", box), h("div.row", {}, h("button.primary", {}, "Send")));
}
