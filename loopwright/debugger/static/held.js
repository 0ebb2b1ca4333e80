// The steps that a report's file holds, as a source for the inspector.

import { block, h, note } from "./dom.js";

const PAGE = 50;
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

export function heldSteps({ run, root, held }) {
  const contents = unpack(held).then(({ steps, media }) => ({ media, steps: new Map(steps.map((step) => [step.path, step])) }));
  const command = (verb, path) => `loopwright ${verb} --at=${quoted(path)} ${run.run_id.startsWith("-") ? "-- " : ""}${quoted(run.run_id)}`;

  function absence(steps, path) {
    const segments = path.split("/");
    const depth = segments.findLastIndex((_, index) => steps.has(segments.slice(0, index).join("/")));
    const parent = steps.get(segments.slice(0, depth).join("/"));
    const bare = (each) => each.replace(/@\d+$/, "");
    const [wanted, known] = [bare(segments.slice(0, depth + 1).join("/")), parent?.children.rows.map((row) => bare(row.path)) ?? [root]];
    if (known.includes(wanted)) {
      return Object.assign(new Error(`This report does not hold ${path}. To get it, run one of these.`),
        { command: `${command("report", path)}\n${command("show", path)}` });
    }
    const nearest = [...known.slice(-3), parent?.path].filter(Boolean);
    return new Error(`The run has no step at ${path}. The nearest: ${nearest.join(", ")}.`);
  }

  return {
    async load(path, { offset = 0 } = {}) {
      const { steps, media } = await contents;
      const step = steps.get(path || root);
      if (!step) throw absence(steps, path);
      const own = Object.entries(step.media ?? {}).map(([digest, facts]) => [digest, { ...facts, base64: media[digest] }]);
      return { ...step, media: Object.fromEntries(own), children: { ...step.children, rows: step.children.rows.slice(offset, offset + PAGE) } };
    },
    rest: (path) => h("div.stack", {}, note("This report holds only part of it. For all of it, run:"), block(command("report", path))),
  };
}
