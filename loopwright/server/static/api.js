// Talking to the server. The token comes in the address's fragment, which a browser never sends, and lasts for the tab.

import { button, fill, h } from "./shared/dom.js";

const UNREACHABLE = "The server cannot be reached.";

export function takeToken() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (!place.get("token")) return;
  sessionStorage.token = place.get("token");
  place.delete("token");
  history.replaceState(null, "", location.pathname + (place.size ? `#${place}` : ""));
}

export const hasToken = () => Boolean(sessionStorage.token);
export const runPath = (id) => `runs/${encodeURIComponent(id)}`;
export const runLink = (id) => `#${new URLSearchParams({ run: id })}`;
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** What a person typed: JSON, or else text. It is sent as typed, since parsing would round 2**64 and make 1.0 a 1. */
export class Typed {
  constructor(text) {
    try {
      JSON.parse(text);
      this.json = text;
    } catch {
      this.json = JSON.stringify(text);
    }
  }
}

function serialized(body) {
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  return `{${given.map(([key, value]) => `"${key}":${value instanceof Typed ? value.json : JSON.stringify(value)}`)}}`;
}

export async function request(path, { method = "GET", body, headers, signal } = {}) {
  const response = await fetch(`api/${path}`, {
    method,
    signal,
    body: body && serialized(body),
    headers: { authorization: `Bearer ${sessionStorage.token}`, "content-type": "application/json", ...headers },
  });
  const box = document.getElementById("alert");
  if (box.textContent.startsWith(UNREACHABLE)) fill(box);
  if (response.ok) return response;
  if (response.status === 401) throw new Error("The token is out of date. Open the address that the server printed.");
  const { detail = response.statusText } = await response.json().catch(() => ({}));
  throw new Error(detail);
}

export const get = async (path, signal) => (await request(path, { signal })).json();
export const post = async (path, body) => (await request(path, { method: "POST", body })).json();

/** Pass on a run's events after `cursor.id`, until the stream ends. */
export async function follow(id, cursor, signal, handle) {
  const response = await request(`${runPath(id)}/events`, { headers: { "last-event-id": cursor.id }, signal });
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames.filter((frame) => frame.startsWith("id: "))) {
      const [idLine, dataLine] = frame.split("\n");
      cursor.id = idLine.slice("id: ".length);
      handle(JSON.parse(dataLine.slice("data: ".length)));
    }
  }
}

export function complain(error) {
  if (error.name === "AbortError") return;
  const box = document.getElementById("alert");
  const text = error instanceof TypeError && /fetch|network|load/i.test(error.message) ? UNREACHABLE : error.message;
  if (box.firstChild?.firstChild.data !== text) fill(box, h("p.error", {}, text, button("Dismiss", () => fill(box))));
}

/** An event handler that shows its failure, and ignores a second press while it works. */
export function action(work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault?.();
    if (busy) return;
    busy = true;
    fill(document.getElementById("alert"));
    await Promise.resolve(event).then(work).catch(complain);
    busy = false;
  };
}

/** Call `work` now and then every so often, until `signal` aborts. */
export async function repeat(milliseconds, signal, work) {
  while (!signal?.aborted) {
    await work().catch(complain);
    await sleep(milliseconds);
  }
}
