// Which view is beside the list of runs.

import { clearAlert, repeat, sleep } from "./api.js";
import { showArtifacts } from "./artifacts.js";
import { showChat } from "./chat.js";
import { showRun } from "./run.js";
import { runList } from "./runs.js";
import { fill, h } from "./shared/dom.js";
import { showStart } from "./start.js";
import { takeToken } from "./token.js";
import { showWaiting } from "./waiting.js";

const main = document.querySelector("main");
const refreshNavigation = runList(...["find", "runs", "waiting"].map((id) => document.getElementById(id)));
let leaving = new AbortController();

function show(view, place, signal) {
  if (place.has("run")) return showRun(view, place.get("run"), signal);
  if (place.has("chat")) return showChat(view, place.get("chat"), signal);
  if (place.has("waiting")) return showWaiting(view, signal);
  return place.has("artifacts") ? showArtifacts(view, place.get("artifacts")) : showStart(view);
}

async function route(event) {
  takeToken();
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const view = h("div.cards");
  fill(main, view);
  clearAlert();
  if (event) main.focus({ preventScroll: true });
  if (event) refreshNavigation().catch(() => {}); // its next turn reports any failure
  while (!signal.aborted) {
    try {
      return await show(view, new URLSearchParams(location.hash.slice(1)), signal);
    } catch (error) {
      if (view.textContent !== error.message) fill(view, h("p.error", {}, error.message));
      if (!(error.mayPass || error.status >= 500)) return;
    }
    await sleep(1000);
  }
}

document.querySelector(".skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", route);
route();
repeat(1500, null, refreshNavigation);
