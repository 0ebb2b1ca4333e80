// The parts of a run that both the report and the live page show.

import { badge, block, count, dollars, duration, fill, h, moment, note } from "./dom.js";
import { stepLink } from "./links.js";

export function tiles({ usage, elapsed, iterations }) {
  const spends = usage && (usage.model_calls || usage.input_tokens || usage.usd);
  const about = usage?.estimated_calls ? "about " : "";
  const facts = [
    iterations && ["Iterations", count(iterations)],
    elapsed && ["Running time", duration(elapsed)],
    usage && ["Tokens", about + count(usage.input_tokens + usage.output_tokens)],
    usage && ["Cost", (usage.usd >= 1e-4 ? about : "") + dollars(usage.usd)],
    spends && ["Model calls", count(usage.model_calls)],
    usage?.tool_calls && ["Tool calls", count(usage.tool_calls)],
  ];
  return h("dl.tiles", {}, facts.filter(Boolean).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

export function heading(run, status = run.status) {
  return h("div.title", {}, h("h1", {}, run.name), badge(status), h("code.muted", {}, run.run_id),
    run.forked_from && h("span.muted", {}, `forked from ${run.forked_from.run_id} at ${run.forked_from.at}`));
}

/** When a question expires, and why an answer or a signal was refused. */
export const caveats = ({ expires_at, refused }) =>
  [expires_at && note(`Expires ${moment(expires_at)}.`), refused && h("p.warning", {}, `Refused: ${refused}`)];

export const awaited = ({ signal, deadline }) =>
  [signal && `for the signal “${signal}”`, deadline && `until ${moment(deadline)}`].filter(Boolean).join(" ");

export const message = (role, text) => h("div.message", { "data-role": role }, text);
export const reasoning = (text) => h("details.reasoning", {}, h("summary", {}, "Reasoning"), h("div.prose", {}, text));

/** Show a tool call in `element`, which stays open or shut as it was. */
export function toolCall(call, element = h("details.call", {}, h("summary"), h("div.stack"))) {
  fill(element.firstChild, h("code", {}, call.name), h("span.brief", {}, call.arguments.slice(0, 200)), call.state && badge(call.state));
  fill(element.lastChild, h("h3", {}, "Arguments"), block(call.arguments), call.result && [h("h3", {}, "Result"), block(call.result)]);
  return element;
}

/** What a judge's model answered. */
export function verdict({ met, score, reason, criteria }) {
  const answer = (holds, yes, no) => h("span.badge", { "data-state": holds ? "done" : "failed" }, holds ? yes : no);
  return h("div.stack.verdict", {},
    h("div.row", {}, answer(met, "answered yes", "answered no"), h("meter", { max: 100, value: score, "aria-label": "Score" }), h("b", {}, `${score} of 100`)),
    h("p.prose", {}, reason),
    criteria.map(([text, holds]) => h("div.row", {}, answer(holds, "holds", "fails"), text)));
}

export function turn({ path, seconds, tokens, text, calls, feedback, ...rest }) {
  return h("article.stack", {},
    note(stepLink(path), ` · ${duration(seconds)} · ${count(tokens)} tokens`),
    rest.reasoning && reasoning(rest.reasoning),
    rest.verdict ? verdict(rest.verdict) : text && message("assistant", text),
    calls.map((call) => toolCall(call)),
    feedback && h("p.warning", {}, feedback));
}
