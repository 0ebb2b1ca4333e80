// What agents saved. Content is always shown as text, whatever its type.

import { action, get, request } from "./api.js";
import { button, card, count, field, fill, h, note, table } from "./shared/dom.js";

export async function showArtifacts(view, id) {
  const [all, chosen] = await Promise.all([get("artifacts"), id && get(`artifacts/${encodeURIComponent(id)}`)]);
  const rows = all.map((artifact) => [
    h("a", { href: `#artifacts=${artifact.id}` }, artifact.title), artifact.type, `${artifact.version}`,
    count(artifact.size), new Date(artifact.saved * 1000).toLocaleString(),
  ]);
  fill(view, h("h1", {}, "Artifacts"), chosen && editor(chosen, () => showArtifacts(view, id)),
    card("Saved", rows.length ? table(["Title", "Type", "Version", "Characters", "Saved"], rows) : note("None yet.")));
}

function editor({ id, title, content, version }, reload) {
  const path = `artifacts/${id}`;
  const name = h("input", { value: title, required: true });
  const text = Object.assign(h("textarea.code", { rows: 16 }), { value: content });
  const untouched = text.value; // a text area changes line ends
  const submit = action(async () => {
    const body = { base_version: version, title: name.value, content: text.value === untouched ? null : text.value };
    await request(path, { method: "PATCH", body });
    await reload();
  });
  const download = action(async () => {
    const response = await request(`${path}/download`);
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: decodeURIComponent(response.headers.get("content-disposition").split("''")[1]) }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  const remove = action(async () => {
    if (!confirm(`Delete "${title}" and all its versions?`)) return;
    await request(path, { method: "DELETE" });
    location.hash = "artifacts";
  });
  return card(`Version ${version}`, h("form.stack", { submit }, field("Title", name), field("Content", text),
    h("div.row", {}, h("button.primary", {}, "Save"), button("Download", download), button("Delete", remove, ".danger"))));
}
