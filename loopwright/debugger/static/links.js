// Links to steps. The path is in the address's fragment, as `at`, beside whatever else the page keeps there.

import { h } from "./dom.js";

const place = () => new URLSearchParams(location.hash.slice(1));
export const linkedPath = () => place().get("at");

export function fragmentOf(path) {
  const fields = place();
  fields.set("at", path);
  return `#${fields.toString().replaceAll("%2F", "/").replaceAll("%40", "@")}`;
}

/** Ask the page's inspector to show a step. The empty path is the whole run. */
export const openStep = (path) => dispatchEvent(new CustomEvent("open-step", { detail: path }));

export function stepLink(path, ...text) {
  const click = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openStep(path);
  };
  return h("a", { href: fragmentOf(path), click }, text.length ? text : h("code", {}, path));
}

/** A path's innermost number, the path above it, and the same path with another number. Null if it has none. */
export function numbered(path) {
  const segments = path.replace(/@\d+$/, "").split("/");
  const index = segments.findLastIndex((segment, position) => position > 0 && /^\d+$/.test(segment));
  if (index < 0) return null;
  const [number, parent] = [Number(segments[index]), segments.slice(0, index).join("/")];
  return { number, parent, at: (other) => segments.with(index, other).join("/") };
}
