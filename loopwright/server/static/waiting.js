// Everything that waits for a person, in whichever run or process.

import { get, repeat, runLink } from "./api.js";
import { questionList } from "./questions.js";
import { started } from "./runs.js";
import { button, fill, h, note, plural } from "./shared/dom.js";

const PAGE = 50;

export async function showWaiting(view, signal) {
  const [list, total, shown] = [h("div.cards"), h("p.lead", { role: "status" }), new Map()];
  let [limit, requests] = [PAGE, 0];
  const more = button("Show more", () => (limit += PAGE));

  function add(run) {
    const questions = questionList(run.run_id, refresh);
    const title = h("div.title", {}, h("h2", {}, h("a", { href: runLink(run.run_id) }, run.name)), h("code.muted", {}, run.run_id), note(started(run)));
    const element = h("section.stack", { "aria-label": `Run ${run.run_id}`, tabindex: -1 }, title,
      !run.workflow && note("This server does not run its workflow, so an answer stays listed until another process takes it."), questions.element);
    list.append(element); // at the end, so that no button moves under the pointer
    return shown.set(run.run_id, { element, questions }).get(run.run_id);
  }

  async function refresh() {
    const request = ++requests;
    const found = await get(`runs?waiting=true&limit=${limit + 1}`, signal);
    if (request !== requests) return;
    const runs = found.slice(0, limit);
    for (const run of runs) (shown.get(run.run_id) ?? add(run)).questions.update({ ...run, waits: [] });
    for (const [id, { element }] of shown) {
      if (runs.some((run) => run.run_id === id)) continue;
      if (element.contains(document.activeElement)) (element.nextElementSibling ?? element.previousElementSibling ?? view.parentElement).focus();
      element.remove();
      shown.delete(id);
      // Another run's Approve may have moved under the pointer.
      list.animate([{ pointerEvents: "none" }, { pointerEvents: "none" }], 700);
    }
    more.hidden = found.length <= limit;
    const questions = plural(runs.reduce((sum, run) => sum + run.pending.length, 0), "question");
    const text = runs.length ? `${questions} in ${more.hidden ? "" : "the newest "}${plural(runs.length, "run")}.` : "Nothing waits for an answer.";
    if (total.textContent !== text) fill(total, text);
  }

  await refresh();
  fill(view, h("h1", {}, "Waiting"), total, list, h("div.row", {}, more));
  repeat(1500, signal, refresh);
}
