// What agents saved. Content is always shown as text, whatever its type.

import { action, get, post, repeat, request, runLink } from "./api.js";
import { fromEditable, toEditable } from "./line-ends.js";
import { diff } from "./shared/diff.js";
import { button, card, count, field, fill, h, note, refill, table } from "./shared/dom.js";

const LEAVE = "Your changes are not saved. Discard them?";
let editor = null;

const hasUnsaved = () => Boolean(editor?.element.isConnected && editor.isChanged);
addEventListener("beforeunload", (event) => hasUnsaved() && event.preventDefault());
// This module loads before the page's router, whose listener therefore comes second.
addEventListener("hashchange", (event) => {
  if (!hasUnsaved() || confirm(LEAVE)) return;
  event.stopImmediatePropagation();
  history.pushState(null, "", event.oldURL);
});

const link = (id, version) => `#${new URLSearchParams({ artifacts: id, ...(version && { version }) })}`;
const when = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const savedBy = ({ run_id, agent }) => (run_id ? h("a", { href: runLink(run_id) }, agent ?? run_id) : "Outside a run");

function listing(artifacts) {
  return table(["Title", "Type", "Version", "Characters", "Saved", "By"], artifacts.map((artifact) => [
    h("a", { href: link(artifact.id) }, artifact.title), artifact.type, `${artifact.version}`, count(artifact.size),
    when(artifact.saved), savedBy(artifact),
  ]));
}

/** A card of the artifacts that a run has saved to, which is hidden while there are none. */
export function artifactsOf(runId, signal) {
  const element = h("div.cards.artifacts");
  let drawn = "[]";
  repeat(2000, signal, async () => {
    const artifacts = await get(`artifacts?${new URLSearchParams({ run_id: runId })}`, signal);
    if (drawn !== (drawn = JSON.stringify(artifacts))) refill(element, artifacts.length > 0 && card("Artifacts", listing(artifacts)));
  });
  return element;
}

/** The list, or with `id` that artifact, at the `version` in the address or else its latest. */
export async function showArtifacts(view, id) {
  view.classList.add("artifacts");
  if (id) return showArtifact(view, encodeURIComponent(id), new URLSearchParams(location.hash.slice(1)).get("version"));
  const all = await get("artifacts");
  fill(view, h("h1", {}, "Artifacts"), card("Saved", all.length ? listing(all) : note("None yet.")));
}

async function showArtifact(view, id, version, news) {
  const shown = await get(`artifacts/${id}${version ? `?${new URLSearchParams({ version })}` : ""}`);
  const versions = await get(`artifacts/${id}/history`);
  if (!view.isConnected) return;
  const showLatest = async (message) => {
    if (!view.isConnected) return;
    history.replaceState(null, "", link(id));
    await showArtifact(view, id, null, message);
  };
  const [heading, past] = [h("h1", {}, shown.title), h("div.cards", {}, historyCard(shown, versions))];
  const onSaved = async (saved) => {
    fill(heading, saved.title);
    if (view.isConnected) history.replaceState(null, "", link(id));
    const now = await get(`artifacts/${id}/history`);
    fill(past, historyCard(saved, now));
    name = fileName(saved, now);
  };
  let name = fileName(shown, versions);
  editor = !version || shown.version === versions.at(-1).version ? new Editor(shown, (content) => download(name, content), onSaved, showLatest) : null;
  fill(view, heading, editor?.element ?? (await earlierCard(shown, name, showLatest)), past);
  if (news) editor.announce(news);
}

const fileName = ({ version }, versions) => versions.find((each) => each.version === version).download_name;

function historyCard(shown, versions) {
  const rows = versions.toReversed().map((each) => [
    h("a", { href: link(each.id, each.version), "aria-current": each.version === shown.version && "page" }, `Version ${each.version}`),
    each.title, count(each.size), when(each.saved), savedBy(each),
  ]);
  return card("History", table(["Version", "Title", "Characters", "Saved", "By"], rows));
}

async function earlierCard({ id, version, content }, name, showLatest) {
  const latest = await get(`artifacts/${id}`);
  const restore = action(async () => {
    const saved = await post(`artifacts/${id}/restore`, { version, base_version: latest.version });
    await showLatest(`Restored version ${version} as version ${saved.version}.`);
  });
  return card(`Version ${version}`,
    h("p.warning", {}, "This is an earlier version. ", h("a", { href: link(id) }, `The latest is version ${latest.version}.`)),
    h("form.stack", {}, field("Content", Object.assign(h("textarea.code", { rows: 16, readonly: true }), { value: toEditable(content) }))),
    h("details", {}, h("summary", {}, "What has changed since"), changes(content, latest.content)),
    h("div.row", {}, button("Restore", restore, ".primary"), button("Download", () => download(name, content))));
}

const changes = (before, after) => (before === after ? note("The content is the same.") : diff(toEditable(before), toEditable(after)));

function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

class Editor {
  #heading = h("h2");
  #title = h("input", { required: true });
  #text = h("textarea.code", { rows: 16 });
  #status = h("div.stack", { role: "status", tabindex: -1 });
  #base; // the version that is being edited
  #onSaved;
  #showLatest;

  constructor(artifact, onDownload, onSaved, showLatest) {
    [this.#onSaved, this.#showLatest] = [onSaved, showLatest];
    [this.#title.value, this.#text.value] = [artifact.title, toEditable(artifact.content)];
    this.#rebase(artifact);
    const submit = action(() => this.#save(this.#base.version));
    const input = () => this.#status.querySelector(".conflict") || fill(this.#status, this.isChanged && note("Not saved yet."));
    this.element = h("section.card", { "aria-label": "Editor" }, this.#heading,
      h("form.stack", { submit, input }, field("Title", this.#title), field("Content", this.#text),
        h("div.row", {}, h("button.primary", {}, "Save"), button("Download", () => onDownload(this.#content)),
          button("Delete", action(() => this.#delete()), ".danger"))),
      this.#status);
  }

  get isChanged() {
    return this.#title.value !== this.#base.title || this.#content !== this.#base.content;
  }

  get #content() {
    const { content } = this.#base;
    return this.#text.value === toEditable(content) ? content : fromEditable(this.#text.value, content);
  }

  announce(text) {
    fill(this.#status, note(text)).focus();
  }

  #rebase(artifact) {
    this.#base = artifact;
    fill(this.#heading, `Version ${artifact.version}`);
  }

  /** Only what was changed is sent, so a save over another's version keeps their change to the rest. */
  async #save(over) {
    if (!this.isChanged) return fill(this.#status, note("Nothing has changed."));
    const [base, title, text, content] = [this.#base, this.#title.value, this.#text.value, this.#content];
    const body = { base_version: over, title: title === base.title ? null : title, content: content === base.content ? null : content };
    const path = `artifacts/${base.id}`;
    let saved;
    try {
      saved = await (await request(path, { method: "PATCH", body })).json();
    } catch (error) {
      const latest = await get(path).catch(() => null);
      if (latest && latest.version !== over) return fill(this.#status, this.#conflict(latest)).focus();
      return fill(this.#status, h("p.error", {}, `Not saved: ${error.message}`), note("Your text is still here, and Download gives it."));
    }
    this.#rebase(saved);
    if (this.#title.value === title) this.#title.value = saved.title;
    if (this.#text.value === text && body.content === null) this.#text.value = toEditable(saved.content);
    if (this.#status.contains(document.activeElement)) this.#status.focus();
    fill(this.#status, note(`Saved as version ${saved.version}.${this.isChanged ? " What you typed since is not saved yet." : ""}`));
    await this.#onSaved(saved);
  }

  #conflict(latest) {
    const base = this.#base;
    const discard = action(() => confirm(LEAVE) && this.#showLatest("Your changes were discarded."));
    return h("div.stack.conflict", {},
      h("p.warning", {}, `Not saved: version ${latest.version} came while you were editing version ${base.version}. ` +
        "Its changes are below: copy any that you want into your text. It stays in the history if you save yours."),
      latest.title !== base.title && note(`It is now called “${latest.title}”.`),
      changes(base.content, latest.content),
      h("div.row", {}, button(`Save mine as version ${latest.version + 1}`, action(() => this.#save(latest.version)), ".primary"),
        button("Discard mine", discard, ".danger")));
  }

  async #delete() {
    if (!confirm(`Delete "${this.#base.title}" and all its versions?`)) return;
    await request(`artifacts/${this.#base.id}`, { method: "DELETE" });
    editor = null;
    location.hash = "artifacts";
  }
}
