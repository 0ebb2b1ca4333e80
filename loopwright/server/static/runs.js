// The list of runs, with its search and its filter.

import { complain, get, runLink } from "./api.js";
import { badge, button, fill, h, note, refill } from "./shared/dom.js";

const PAGE = 50;
const STATUSES = ["waiting", "running", "paused", "completed", "stopped", "failed", "cancelled", "crashed"];

export const statusOf = (run) => (run.status === "running" && run.pending.length ? "waiting" : run.status);
export const started = (run) => new Date(run.created * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Fill `list`, put the controls in `form`, and in `counter` how many runs wait. Give the function that brings them up to date. */
export function runList(form, list, counter) {
  let [limit, listed, requests, answered, typing] = [PAGE, "", 0, 0, null];
  const narrow = () => {
    limit = PAGE;
    clearTimeout(typing);
    typing = setTimeout(() => refresh().catch(complain), 150);
  };
  const search = h("input", { type: "search", "aria-label": "Search runs", placeholder: "Id, name, input, output…", input: narrow });
  const status = h("select", { "aria-label": "Status", change: narrow },
    h("option", { value: "" }, "Any status"), STATUSES.map((each) => h("option", {}, each)));
  const found = h("p.note", { role: "status" });
  fill(form, search, status, found).addEventListener("submit", (event) => {
    event.preventDefault();
    refresh().then(() => list.querySelector("a")?.focus(), complain);
  });
  const more = button("Show more", () => {
    const shown = limit;
    limit += 4 * PAGE;
    refresh().then(() => list.querySelectorAll("a")[shown]?.focus(), complain);
  });
  list.addEventListener("keydown", (event) => {
    const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling ?? search }[event.key];
    if (!next) return;
    event.preventDefault();
    next.focus();
  });

  async function refresh() {
    const filter = status.value === "waiting" ? { waiting: true } : status.value && { status: status.value };
    const [request, most, isNarrowed] = [++requests, limit, Boolean(search.value.trim() || filter)];
    const { runs, waiting } = await get(`navigation?${new URLSearchParams({ limit: most + 1, search: search.value, ...filter })}`);
    const current = new URLSearchParams(location.hash.slice(1)).get("run");
    const now = JSON.stringify([current, isNarrowed, most, runs]);
    if (request < answered) return;
    answered = request;
    Object.assign(counter, { textContent: waiting || "", hidden: !waiting });
    if (now === listed) return;
    listed = now;
    // One stop for Tab, since the arrow keys move within the list.
    const stop = runs.slice(0, most).find((run) => run.run_id === current) ?? runs[0];
    const link = (run) => h("a", { href: runLink(run.run_id), tabindex: run === stop ? 0 : -1, "aria-current": run.run_id === current && "page" },
      h("b", {}, run.name), badge(run.status), h("code.note", {}, run.run_id), h("span.note", {}, started(run)));
    const hasMore = runs.length > most;
    fill(found, isNarrowed ? `${hasMore ? `Over ${most}` : runs.length || "None"} found.` : null);
    refill(list, runs.slice(0, most).map(link), !runs.length && !isNarrowed && note("None yet."), hasMore && more);
  }
  return refresh;
}
