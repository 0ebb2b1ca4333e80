// What a person can do to a run, and what the run was given.

import { action, clearAlert, get, post, runPath } from "./api.js";
import { block, button, field, fill, h, note, plural } from "./shared/dom.js";
import { loadChanges, open, stateField } from "./start.js";

/** The buttons that suit the run. `refresh` is called after each, and `fork` is given if it can be forked. */
export function controls(run, workflow, refresh, fork) {
  const send = (label, style, verb, body) => button(label, action(async () => {
    if (verb === "resume") await loadChanges(workflow);
    await post(`${runPath(run.run_id)}/${verb}`, body);
    await refresh(verb);
  }), style);
  const isIdle = workflow && run.status !== "running";
  return h("div.row", {},
    isIdle && run.status !== "completed" && send("Resume", ".primary", "resume"),
    isIdle && fork && run.passed_over > 0 && send(`Retry ${plural(run.passed_over, "failure")}`, "", "resume", { retry_failed: true }),
    fork && button("Fork", () => fork("")),
    ["running", "paused"].includes(run.status) && send("Stop", ".danger", "cancel"));
}

/** Ask where to fork, and with what state. */
export function askToFork(view, runId, workflow, at) {
  const path = h("input.code", { value: at, required: true, placeholder: "refine/3", spellcheck: "false" });
  const [state, problem] = [stateField("Changes to the state"), h("div.stack", { role: "alert" })];
  const submit = action(async () => {
    fill(problem);
    try {
      await loadChanges(workflow);
      open(await post(`${runPath(runId)}/fork`, { at: path.value, state: state.read() }));
    } catch (error) {
      fill(problem, h("p.error", {}, error.message)); // the page's alert is behind the dialog
    }
  });
  const dialog = h("dialog", { "aria-label": "Fork", close: () => dialog.remove() },
    h("form.stack", { submit, input: () => fill(problem) }, h("h2", {}, "Fork"),
      note("A new run keeps all that came before this step or iteration, and does the rest again."),
      field("From", path), state.element, problem,
      h("div.row", {}, h("button.primary", {}, "Start the fork"), button("Cancel", () => dialog.close()))));
  clearAlert();
  view.appendChild(dialog).showModal();
}

/** A card with the run's input and state, or nothing if it had none. */
export async function givenCard(runId, signal) {
  const { input, state, changes } = await get(`${runPath(runId)}/input`, signal);
  const parts = [["", input], ["State", state], ...changes.map((change) => [`State set at ${change.at}`, change.state])].filter(([, text]) => text != null);
  const brief = parts.map(([title, text]) => `${title && `${title}: `}${text.slice(0, 200)}`).join(" · ");
  return parts.length > 0 && h("details.card.given", {}, h("summary", {}, h("b", {}, "Input"), h("span.brief", {}, brief)),
    h("div.stack", {}, parts.map(([title, text]) => [title && h("h3", {}, title), block(text)])));
}
