// Starting a run, or a chat.

import { action, get, post, runLink, Typed } from "./api.js";
import { newChat } from "./chat-form.js";
import { button, card, field, fill, h, note } from "./shared/dom.js";

const LARGEST_FILE = 20 * 2 ** 20;
/** By run, what the server said of the file that it was started with. */
export const fileWarnings = new Map();

export const open = ({ run_id }) => (location.hash = runLink(run_id));

/** Have the server load whichever of the workflow's files have changed, so that mended code is what runs. */
export const loadChanges = async ({ name, reloads }) => reloads && post(`workflows/${encodeURIComponent(name)}/reload`);

export async function showStart(view) {
  const workflows = await get("workflows");
  const body = h("div.stack");
  const choose = () => {
    const workflow = workflows[picker.selectedIndex];
    const isStale = workflow.changed.length > 0 && !workflow.reloads;
    fill(body, workflow.description && note(workflow.description),
      isStale && h("p.warning", {}, `The server still runs the old ${workflow.changed.join(", ")}. Restart it to run the changes.`),
      workflow.chat && workflow.sessions ? chatStart(workflow) : runForm(workflow));
  };
  const picker = h("select", { change: choose }, workflows.map(({ name }) => h("option", {}, name)));
  fill(view, h("h1", {}, "New run"), workflows.length ? card("Start", field("Workflow", picker), body) : note("This server has no workflows."));
  if (workflows.length) choose();
}

/** A box for keys of the state. `read` gives them as typed, or undefined if it is empty. */
export function stateField(label) {
  const box = h("textarea.code", { rows: 2, placeholder: '{"key": "value"}', spellcheck: "false" });
  const read = () => {
    if (!box.value.trim()) return undefined;
    const typed = new Typed(box.value);
    if (typed.json.trimStart().startsWith("{")) return typed;
    box.focus();
    throw new Error('The state is a JSON object, such as {"tone": "formal"}. Check its braces, double quotes and commas.');
  };
  return { element: field(label, box), read };
}

/** A file to take the place of the text in `box`. `read` gives it as the API takes it, or undefined if none is chosen. */
function fileField(box) {
  const show = () => {
    const [file] = picker.files;
    [box.disabled, remove.hidden, mark.hidden] = [Boolean(file), !file, !/\.[ct]sv$/i.test(file?.name)];
  };
  const picker = h("input", { type: "file", change: show });
  const remove = button("Remove the file", () => {
    picker.value = "";
    picker.dispatchEvent(new Event("input", { bubbles: true }));
    show();
    picker.focus();
  });
  const decimal = h("select", {}, [["", "As the file shows"], [".", "Point: 1.5"], [",", "Comma: 1,5"]].map(([value, text]) => h("option", { value }, text)));
  const mark = field("Decimal mark", decimal);
  const read = async () => {
    const [file] = picker.files;
    if (!file) return undefined;
    if (file.size > LARGEST_FILE) throw new Error(`${file.name} is over 20 MiB. Split it, or give it to loopwright run as --input-file.`);
    return { name: file.name, base64: await asBase64(file), decimal: (!mark.hidden && decimal.value) || undefined };
  };
  show();
  return { element: h("div.row.file", {}, field("Or a file", picker), mark, remove), read };
}

const asBase64 = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
  reader.onerror = () => reject(new Error(`${file.name} cannot be read, perhaps because it has changed. Choose it again.`));
  reader.readAsDataURL(new Blob([file]));
});

function runForm(workflow) {
  const box = h("textarea.code", { rows: 6, placeholder: workflow.input });
  const [upload, state] = [fileField(box), stateField("State")];
  const submit = action(async () => {
    const [body, file] = [{ workflow: workflow.name, state: state.read() }, await upload.read()];
    await loadChanges(workflow);
    const run = await (file ? post("runs/from-file", { ...body, file }) : post("runs", { ...body, input: box.value ? new Typed(box.value) : undefined }));
    if (file && run.advice) fileWarnings.set(run.run_id, run.advice);
    open(run);
  });
  return h("form.stack", { submit }, field("Input", box), note("JSON, or else text. Leave it empty for the workflow's own input."),
    upload.element, note("JSON, JSON Lines, YAML, CSV or TSV is read as data, an image or a PDF as it is, and any other file as text."),
    state.element, h("div.row", {}, h("button.primary", {}, "Run")));
}

/** A chat's first message, which may have a state. An image or a PDF starts a run like any other. */
function chatStart(workflow) {
  const state = stateField("State");
  const prepare = async () => {
    await loadChanges(workflow);
    return { state: state.read() };
  };
  const plain = button("Start with a file", () => {
    fill(element, runForm(workflow));
    element.querySelector("[type=file]").focus();
  }, ".link");
  const element = h("div.stack", {}, newChat(workflow.name, prepare), state.element, h("div.row", {}, plain));
  return element;
}
