// A text area turns every line end into LF. These functions take a file's text into one and back, as it was.

const BOM = "\uFEFF";

export const toEditable = (content) => content.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");

/** `edited` with the byte order mark and the line ends of `content`. A new line gets the commonest end. */
export function fromEditable(edited, content) {
  const ends = content.match(/\r\n?|\n/g) ?? [];
  const timesUsed = (kind) => ends.filter((end) => end === kind).length;
  const [commonest] = ["\n", "\r\n", "\r"].sort((a, b) => timesUsed(b) - timesUsed(a));
  const [old, now] = [toEditable(content).split("\n"), edited.split("\n")];
  const sources = sourceLines(old, now);
  const lines = now.map((line, index) => (index === now.length - 1 ? line : line + (ends[sources[index]] ?? commonest)));
  return (content.startsWith(BOM) ? BOM : "") + lines.join("");
}

/** For each line of `now`, the index of the line of `old` that it came from, if any. */
function sourceLines(old, now) {
  const shared = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < shared && old[head] === now[head]) head++;
  while (head + tail < shared && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const between = new Map(); // by text, the indexes of the old lines among the changes, last first
  for (let index = old.length - tail - 1; index >= head; index--) {
    if (!between.has(old[index])) between.set(old[index], []);
    between.get(old[index]).push(index);
  }
  return now.map((line, index) => {
    if (index >= now.length - tail) return index + old.length - now.length;
    if (index < head || (old.length === now.length && !between.has(line))) return index;
    return between.get(line)?.pop();
  });
}
