// The difference between two texts, word by word.

import { h } from "./dom.js";

const MOST_CELLS = 9e6;

export function diff(before, after) {
  const split = (pattern) => [before, after].map((text) => text.match(pattern) ?? []);
  let [old, now] = split(/\s+|[\p{L}\p{N}]+(?:[.'-][\p{L}\p{N}]+)*|\S/gu);
  if (old.length * now.length > MOST_CELLS) [old, now] = split(/[^\n.]*[\n.]|[^\n.]+/g);
  const edits = old.length * now.length > MOST_CELLS ? [["del", before], ["ins", after]] : align(old, now);
  return h("pre.diff", { tabindex: 0 }, edits.map(([tag, text]) => (tag ? h(tag, {}, text) : text)));
}

/** Runs of `[tag, text]` along the longest common subsequence. */
function align(old, now) {
  const common = Array.from({ length: old.length + 1 }, () => new Uint16Array(now.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      common[i][j] = old[i] === now[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const edits = [];
  let [removed, added] = ["", ""];
  const keep = (text) => {
    edits.push(...[["del", removed], ["ins", added], ["", text]].filter(([, part]) => part));
    removed = added = "";
  };
  for (let i = 0, j = 0; i < old.length || j < now.length; ) {
    if (old[i] === now[j]) {
      const space = old[i] === " " && removed && added && old[i + 1] !== now[j + 1]; // joins two changes into one
      if (space) [removed, added] = [`${removed} `, `${added} `];
      else keep(old[i]);
      i++, j++;
    } else if (j === now.length || (i < old.length && common[i + 1][j] >= common[i][j + 1])) removed += old[i++];
    else added += now[j++];
  }
  keep("");
  return edits;
}
