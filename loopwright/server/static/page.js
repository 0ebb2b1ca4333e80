// The list of runs, and which view is beside it.

import { complain, get, hasToken, repeat, runLink, takeToken } from "./api.js";
import { showArtifacts } from "./artifacts.js";
import { showRun, statusOf } from "./run.js";
import { badge, button, card, fill, h, note } from "./shared/dom.js";
import { showStart } from "./start.js";

const main = document.querySelector("main");
const list = document.getElementById("runs");
let [leaving, listed, limit] = [new AbortController(), "", 50];

function route(event) {
  takeToken();
  leaving.abort();
  leaving = new AbortController();
  const view = h("div.cards");
  const place = new URLSearchParams(location.hash.slice(1));
  fill(main, view);
  if (event) main.focus({ preventScroll: true });
  if (!hasToken()) return fill(view, card("A token is needed", note("Open the address that the server printed.")));
  if (place.has("run")) showRun(view, place.get("run"), leaving.signal).catch(complain);
  else (place.has("artifacts") ? showArtifacts(view, place.get("artifacts")) : showStart(view)).catch(complain);
  listRuns().catch(complain);
}

async function listRuns() {
  if (!hasToken()) return;
  const runs = await get(`runs?limit=${limit}`);
  const now = JSON.stringify([location.hash, runs.map((run) => [run.run_id, statusOf(run)])]);
  if (now === listed) return;
  listed = now;
  const focused = list.contains(document.activeElement) && document.activeElement.hash;
  const when = (run) => new Date(run.created * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const link = (run) => h("a", { href: runLink(run.run_id), "aria-current": runLink(run.run_id) === location.hash && "page" },
    h("b", {}, run.name), badge(statusOf(run)), h("span.note", {}, `${run.run_id.slice(0, 6)} · ${when(run)}`));
  const more = runs.length === limit && button("Show more", () => (limit += 200));
  fill(list, runs.map(link), !runs.length && note("None yet."), more);
  [...list.children].find((item) => item.hash === focused)?.focus();
}

document.querySelector(".skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", route);
route();
repeat(1500, null, listRuns);
