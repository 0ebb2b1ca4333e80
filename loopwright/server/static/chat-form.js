// The box that a message is written in, and the ways into a chat.

import { post } from "./api.js";
import { field, fill, h } from "./shared/dom.js";

export const chatLink = (session) => `#${new URLSearchParams({ chat: session })}`;

/** The box empties as its text is sent, so that the next can be typed, and gets the text back if `send` fails. */
export function messageForm(send, ...controls) {
  const keydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  let queue = Promise.resolve(); // the server takes waiting messages in no set order
  const submit = (event) => {
    event.preventDefault();
    const text = box.value;
    if (!text.trim()) return box.focus();
    box.value = "";
    fill(refusal);
    const waiting = outbox.appendChild(h("p.note.brief", {}, `Sending: ${text}`));
    queue = queue.then(() => send(text)).catch((error) => {
      box.value = [text, box.value].filter(Boolean).join("\n");
      fill(refusal, h("p.error", {}, `Not sent: ${error.message}`));
    }).finally(() => waiting.remove());
  };
  const outbox = h("div.outbox");
  const refusal = h("div.stack", { role: "alert" });
  const box = h("textarea", { rows: 2, keydown, input: () => fill(refusal) });
  const form = h("form.stack.composer", { submit }, field("Message", box), refusal,
    h("div.row", {}, h("button.primary", {}, "Send"), controls, outbox));
  return Object.assign(form, { box, clearRefusal: () => fill(refusal) });
}

/** A form whose message starts a session. `prepare` gives more of the request. */
export function newChat(workflow, prepare) {
  const session = `${workflow}-${new Date().toLocaleDateString("sv")}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
  return messageForm(async (input) => {
    await post("runs", { workflow, session, ...(await prepare()), input });
    location.hash = chatLink(session);
  });
}

/** How to go on from a run: in its session, or else in a new one that starts with its conversation. */
export function chatEntry(run, workflow) {
  if (run.session) return h("p", {}, h("a", { href: chatLink(run.session) }, "Open the whole conversation"));
  return workflow?.chat && run.status === "completed" && newChat(workflow.name, () => ({ after: run.run_id }));
}
