// Building elements. A string always becomes a text node, so no run's text is ever read as HTML.

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children, leaving out any that are null, false or empty. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

/** Call `redraw`, which rebuilds what is in `element`. What was open, scrolled or focused there is so again. */
export function keepingPlace(element, redraw) {
  const before = landmarks(element).map(([key, old]) => [key, { old, top: old.scrollTop, hadFocus: old === document.activeElement }]);
  redraw();
  const now = new Map(before.length ? landmarks(element) : []);
  for (const [key, { old, top, hadFocus }] of before) {
    const twin = now.get(key);
    if (old.open && twin) twin.open = true;
    if (top && twin) twin.scrollTop = top;
    if (hadFocus) twin?.focus({ preventScroll: true });
  }
}

export const refill = (element, ...children) => keepingPlace(element, () => fill(element, children));

/** What a reader can open, scroll or focus, each by a key that its twin has after a redraw. */
function landmarks(element) {
  const counts = new Map();
  return [...element.querySelectorAll("details, summary, a, button, select, .scrolls, [tabindex]")].map((each) => {
    const label = { DETAILS: each.firstChild?.firstChild, SUMMARY: each.firstChild, BUTTON: each }[each.tagName];
    const name = `${each.tagName} ${each.href ?? label?.textContent}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return [`${counts.get(name)} ${name}`, each];
  });
}

export const card = (title, ...children) => h("section.card", { "aria-label": title }, h("h2", {}, title), children);
export const note = (...text) => h("p.note", {}, text);
export const block = (text) => h("pre", { tabindex: 0 }, text);
export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);
export const button = (label, click, style = "") => h(`button${style}`, { type: "button", click }, label);

export function badge(state) {
  return h("span.badge", { "data-state": state }, state.replaceAll("_", " "));
}

export function table(headings, rows) {
  const head = h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))));
  return h("div.scrolls", { tabindex: 0 }, h("table", {}, head, body));
}

/** A container that builds its items a hundred at a time. */
export function paged(items, render) {
  const list = h("div.stack");
  const more = button("Show more", () => {
    const shown = list.childElementCount;
    list.append(...items.slice(shown, shown + 100).map(render));
    more.hidden = list.childElementCount === items.length;
  });
  more.click();
  return h("div.stack", {}, list, more);
}

export const count = (value) => value.toLocaleString("en");
export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export function dollars(usd) {
  if (usd == null) return "unknown";
  return usd > 0 && usd < 1e-4 ? "under $0.0001" : `$${usd.toFixed(usd && usd < 1 ? 4 : 2)}`;
}

/** A value that JSON cannot hold, such as `inf`, comes as text. */
export function number(value, digits = 6) {
  if (typeof value === "string" || Number.isSafeInteger(value)) return `${value}`;
  const [rounded, size] = [+value.toPrecision(digits), Math.abs(value)];
  return size < 1e-3 || size >= 10 ** digits ? rounded.toExponential() : `${rounded}`;
}

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds >= 120) return seconds >= 7200 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 60).toFixed(1)} min`;
  const [scale, unit] = seconds >= 1 || !seconds ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${+(seconds * scale).toPrecision(3)} ${unit}`;
}
