// Talking to the server, and telling of what goes wrong.

import { button, fill, h } from "./shared/dom.js";
import { judgeToken, token } from "./token.js";

const alertBox = document.getElementById("alert");
let complaint = null;

/** A failure that any later reply of the server's shows to be over. */
const passing = (text) => Object.assign(new Error(text), { mayPass: true });
const unreachable = (error) => Promise.reject(error.name === "AbortError" ? error : passing("The server cannot be reached."));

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

export async function request(path, options = {}, mayRetry = true) {
  const [{ method = "GET", body, headers, signal }, tried] = [options, token()];
  const response = tried && await fetch(`api/${path}`, {
    method,
    signal,
    body: body && serialized(body),
    headers: { authorization: `Bearer ${tried}`, "content-type": "application/json", ...headers },
  }).catch(unreachable);
  const isLetIn = Boolean(response) && response.status !== 401;
  await judgeToken(tried, isLetIn);
  if (!isLetIn && mayRetry && token() !== tried) return request(path, options, false);
  if (!isLetIn) throw passing(`${tried ? "The token is out of date" : "A token is needed"}. Open the address that the server printed.`);
  if (complaint?.error.mayPass) clearAlert();
  if (response.ok) return response;
  const { detail = response.statusText } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail), { status: response.status });
}

export const get = async (path, signal) => (await request(path, { signal })).json();
export const post = async (path, body) => (await request(path, { method: "POST", body })).json();

/** Pass on a run's events after `cursor.id`, until the stream ends. */
export async function follow(id, cursor, signal, handle) {
  const response = await request(`${runPath(id)}/events`, { headers: { "last-event-id": cursor.id }, signal });
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read().catch(unreachable)).done; ) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames.filter((frame) => frame.startsWith("id: "))) {
      const [idLine, dataLine] = frame.split("\n");
      cursor.id = idLine.slice("id: ".length);
      stir();
      handle(JSON.parse(dataLine.slice("data: ".length)));
    }
  }
}

export function clearAlert() {
  complaint = null;
  fill(alertBox);
}

/** Show a failure until it is dismissed, or `source`, the work that failed, goes well. */
export function complain(error, source = null) {
  if (error.name === "AbortError" || document.querySelector("main > * > .error")?.textContent === error.message) return;
  if (complaint?.error.message !== error.message) fill(alertBox, h("p.error", {}, error.message, button("Dismiss", clearAlert)));
  complaint = { error, source };
}

const withdraw = (source) => complaint?.source === source && clearAlert();

/** An event handler that shows its failure until its form is edited, and ignores a second press while it works. */
export function action(work) {
  let busy = false;
  const mended = () => withdraw(work);
  return async (event) => {
    event?.preventDefault?.();
    if (busy) return;
    busy = true;
    clearAlert();
    event?.target?.addEventListener("input", mended);
    await Promise.resolve(event).then(work).catch((error) => complain(error, work));
    busy = false;
  };
}

const [REST_AFTER, SLOWER] = [15_000, 8];
let stirredAt = performance.now();

/** Note that a person or a run is active. A page that has been left alone asks the server less often. */
export const stir = () => void (stirredAt = performance.now());
for (const type of ["pointermove", "pointerdown", "keydown", "wheel", "focus", "hashchange"]) addEventListener(type, stir, { passive: true });

/** Call `work` now and then every so often, until `signal` aborts. */
export async function repeat(milliseconds, signal, work) {
  while (!signal?.aborted) {
    await work().then(() => withdraw(work), (error) => complain(error, work));
    let waits = 0;
    do await sleep(milliseconds);
    while (++waits < SLOWER && performance.now() - stirredAt > REST_AFTER);
  }
}
