// One step, as `describe_step` describes it.

import { diff } from "./diff.js";
import { badge, block, button, count, dollars, duration, fill, h, note, paged, plural } from "./dom.js";
import { stepLink } from "./links.js";
import { loopCharts } from "./loop.js";
import { reasoning, toolCall, verdict } from "./parts.js";

/** Only these are shown in the page, since they cannot hold a script. Anything else is a download. */
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** The parts above and below the comparison. `more.rest()` offers what was cut, and `more.children(offset)` a page. */
export function drawStep(step, more) {
  const value = (each) => drawValue(each, step.media, more);
  const { input, output, error, prompt, reply, writes, attempts, children } = step;
  return [
    [
      facts(step),
      step.message && h("p.prose", {}, step.message),
      step.notes?.map((text) => note(text)),
      error && part("Error", h("p.error", {}, error.origin && [error.link ? stepLink(error.link, h("code", {}, error.origin)) : h("code", {}, error.origin), ": "], error.text),
        error.cut && more.rest(), error.frames && block(error.frames), error.input && part("Input of the step that failed", value(error.input))),
      step.verdicts?.map((each) => part(["Verdict of ", stepLink(each.path)], verdict(each))),
      prompt && part("Prompt", prompt.missing ? note(prompt.missing) : drawPrompt(prompt, value)),
      reply?.reasoning && reasoning(reply.reasoning.text),
      reply?.reasoning?.cut && more.rest(),
      h("div.pair", {}, input && part("Input", value(input)), output && part("Output", value(output))),
      reply?.calls.length > 0 && part("Tool calls", reply.calls.map((call) => toolCall(call)), reply.cut && more.rest()),
      reply?.feedback && h("p.warning", {}, reply.feedback),
      revision(input?.text, output?.text),
    ],
    [
      step.loop && loopCharts(step.loop),
      writes && part("State changes", writes.map((write) => drawWrite(write, step.path, value, more))),
      attempts && part("Attempts", paged(attempts, (each) => row(each, each.label, each.path === step.path))),
      children.count > 0 && part(`${plural(children.count, children.noun)}${children.failed ? `, ${count(children.failed)} with errors` : ""}`,
        childList(children, more)),
    ],
  ];
}

const part = (title, ...children) => h("div.stack", { role: "group", "aria-label": [title].flat()[0].replace(/ of $/, "") }, h("h3", {}, title), children);

function facts({ type, status, started, seconds, usage }) {
  const about = usage?.estimated_calls ? "about " : "";
  const tokens = usage && usage.input_tokens + usage.output_tokens > 0 && `${about}${count(usage.input_tokens)} tokens in, ${count(usage.output_tokens)} out`;
  const lines = [type, seconds != null && `took ${duration(seconds)}, from ${duration(started)}`,
    usage?.model_calls && plural(usage.model_calls, "model call"), usage?.tool_calls && plural(usage.tool_calls, "tool call"),
    tokens, (tokens || usage?.usd) && (usage.usd == null ? "cost unknown" : dollars(usage.usd))];
  return h("div.row", {}, badge(status), h("span.muted", {}, lines.filter(Boolean).join(" · ")));
}

function drawValue({ missing, text, cut, caveat, verdict: judged, media: digests = [] }, media, more) {
  if (missing) return note(missing);
  return [judged ? verdict(judged) : text ? block(text) : note("Empty."), caveat && note(caveat), cut && more.rest(), digests.map((digest) => drawMedia(media[digest], more))];
}

function drawMedia({ label, name, media_type, base64, missing }, more) {
  if (missing) return note(missing);
  if (base64 == null) return [note(`${label} is not loaded.`), more.rest()];
  const picture = PICTURES.includes(media_type) && h("img", { src: `data:${media_type};base64,${base64}`, alt: label });
  const download = h("a", { href: `data:application/octet-stream;base64,${base64}`, download: name || `media.${media_type.split("/").at(-1)}` }, `Download ${label}`);
  return h("figure.stack.media", {}, picture, download);
}

function drawPrompt({ instructions, messages, tools, settings }, value) {
  const said = ({ role, parts }) => h("div.said", {}, h("span.role", {}, role),
    h("div.stack", {}, parts.map((each) => [each.label && note(each.label), value(each)])));
  const folded = (title, brief, body) => h("details.call", {}, h("summary", {}, h("code", {}, title), h("span.brief", {}, brief)), h("div.stack", {}, value(body)));
  return [
    instructions && said({ role: "instructions", parts: [instructions] }),
    paged(messages, said),
    tools.length > 0 && h("div.said", {}, h("span.role", {}, "tools"), h("div.stack", {}, tools.map((tool) => folded(tool.name, tool.description, tool.definition)))),
    settings && h("div.said", {}, h("span.role", {}, "settings"), folded("request", settings.text, settings)),
  ];
}

/** What a step changed in a draft, if its output is a revision of its input. */
function revision(input, output) {
  if (input == null || output == null || input === output || !/\s/.test(input) || !/\s/.test(output)) return null;
  const edits = diff(input, output);
  const kept = [...edits.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE).map((node) => node.data).join("");
  const letters = (text) => text.match(/[\p{L}\p{N}]/gu)?.length ?? 0;
  return letters(kept) > Math.min(letters(input), letters(output)) / 4 && part("From input to output", edits);
}

function drawWrite({ key, how, step, since, before, value: written }, path, value, more) {
  const isDiff = before && before.text !== written.text && !written.media;
  return [
    h("div.row", {}, h("code", {}, key), badge(how), h("span.muted", {}, step !== path && ["by ", stepLink(step), " "],
      before && [isDiff || written.media ? "compared with " : "the same as in ", since ? stepLink(since) : "the start"])),
    isDiff ? [diff(before.text, written.text), (before.cut || written.cut) && more.rest()] : written && value(written),
  ];
}

function row({ path, status, seconds, errors, brief }, name, isOpen, isReturned) {
  return h("div.step", {}, isOpen ? h("code", {}, name) : stepLink(path, h("code", {}, name)), badge(status), isReturned && badge("returned"),
    h("span.brief", {}, brief), errors > 0 && !["failed", "passed_over"].includes(status) && h("span.bad", {}, plural(errors, "error")),
    h("span.muted", {}, seconds != null && duration(seconds)));
}

function childList(children, more) {
  const nameOf = ({ path }) => path.split("/").at(-1).replace(/@\d+$/, "");
  const draw = (each) => row(each, nameOf(each), false, nameOf(each) === `${children.returned ?? ""}`);
  const list = fill(h("div.steps"), children.rows.map(draw));
  const next = button("Show more", async () => {
    const offset = list.childElementCount;
    const rows = (await more.children(offset)).map(draw);
    if (offset !== list.childElementCount) return;
    list.append(...rows);
    rows[0]?.firstChild.focus();
    next.hidden = list.childElementCount >= children.count;
  });
  next.hidden = children.rows.length >= children.count;
  return [!next.hidden && children.failed > 0 && note("Those with errors come first."), h("div.scrolls", {}, list), h("div", {}, next)];
}
