// The step inspector: choosing a step, and fetching it. `step.js` draws it.

import { diff } from "./diff.js";
import { block, button, field, fill, h, note, refill } from "./dom.js";
import { fragmentOf, linkedPath, numbered, stepLink } from "./links.js";
import { drawStep } from "./step.js";

export class Inspector {
  #crumbs = h("div.crumbs", { role: "group", "aria-label": "Steps above", tabindex: -1 });
  #pathBox = h("input", { type: "text", spellcheck: "false", autocomplete: "off" });
  #numberBox = h("input", { type: "number", min: 0, change: () => this.#pick(this.#numberBox) });
  #slider = h("input", { type: "range", min: 0, hidden: true, "aria-label": "Step through them", input: () => this.#pick(this.#slider) });
  #picker = h("div.row", { hidden: true }, field("Number", this.#numberBox), this.#slider);
  #otherBox = h("input", { type: "text", spellcheck: "false", autocomplete: "off", placeholder: "a number or a path" });
  #difference = h("div.stack", { "aria-live": "polite" });
  #comparison = h("form.stack", { hidden: true, submit: (event) => (event.preventDefault(), this.#compare()) },
    h("div.row", {}, field("Compare the output with", this.#otherBox), h("button", {}, "Compare")), this.#difference);
  #forking = button("Fork from here", () => this.fork(this.#path.replace(/@\d+$/, "")));
  #upper = h("div.stack");
  #lower = h("div.stack");
  #path = null;
  #step = null;
  #drawn = null;
  #parent = null;
  #isChosen = false;
  #isWhole = false;
  #isLoading = false;
  #isStale = false;

  /** `source.load(path, { offset, whole })` gives a step. `source.rest(path)` says how to get whole values, if it cannot. */
  constructor(source, signal) {
    this.source = source;
    const submit = (event) => (event.preventDefault(), this.#open(this.#pathBox.value.trim(), "pushState"));
    this.element = h("section.card.inspector", { "aria-label": "Step" },
      h("div.row", {}, h("h2", {}, "Step"), this.#crumbs),
      h("form.row", { submit }, field("Path", this.#pathBox), h("button", {}, "Open"), this.#forking),
      this.#picker, this.#upper, this.#comparison, this.#lower);
    addEventListener("open-step", ({ detail }) => this.#reveal(detail, "pushState"), { signal });
    addEventListener("hashchange", () => linkedPath() != null && this.#reveal(linkedPath()), { signal });
  }

  /** Read the step again, as the run may have moved on. Until someone chooses one, it is the one at `suggested`. */
  async refresh(suggested, fork) {
    [this.fork, this.#forking.hidden, this.#parent] = [fork, !fork, null];
    if (this.#path == null && linkedPath() != null) {
      const isBusyElsewhere = !document.activeElement.contains(this.element);
      return isBusyElsewhere ? this.#open(linkedPath()) : this.#reveal(linkedPath());
    }
    if (!this.#isChosen && !this.element.contains(document.activeElement)) this.#setPath(suggested);
    await this.#load();
  }

  /** The focus moves at once. By the time the step has loaded, the reader may have put it elsewhere. */
  async #reveal(path, move) {
    this.#crumbs.focus({ preventScroll: true });
    await this.#open(path, move);
    if (document.activeElement === this.#crumbs) this.element.scrollIntoView();
  }

  #pick(control) {
    if (/^\d+$/.test(control.value)) this.#open(numbered(this.#path).at(Number(control.value)), "replaceState");
  }

  #open(path, move) {
    try {
      if (move) history[move](null, "", fragmentOf(path));
    } catch {
      // A notebook's frame has no address of its own.
    }
    [this.#isChosen, this.#isWhole] = [true, false];
    this.#setPath(path);
    return this.#load();
  }

  #setPath(path) {
    this.#path = this.#pathBox.value = path;
    const segments = path.split("/");
    fill(this.#crumbs, segments.map((name, index) => index === segments.length - 1
      ? h("code", { "aria-current": "step" }, name)
      : [stepLink(segments.slice(0, index + 1).join("/"), h("code", {}, name)), h("span.muted", {}, "/")]));
    const place = numbered(path);
    this.#picker.hidden = !place;
    if (place) this.#numberBox.value = this.#slider.value = place.number;
  }

  /** One request is under way at a time, so dragging the slider asks only for where it has got to. */
  async #load() {
    this.#isStale = true;
    if (this.#isLoading) return;
    this.#isLoading = true;
    this.element.setAttribute("aria-busy", true);
    while (this.#isStale) {
      this.#isStale = false;
      const step = await this.#fetch(this.#path, { whole: this.#isWhole });
      if (this.#isStale) continue;
      this.#draw(step);
      await Promise.all([this.#fitPicker(), this.#compare()]);
    }
    this.#isLoading = false;
    this.element.removeAttribute("aria-busy");
  }

  #fetch(path, options) {
    return this.source.load(path, options).catch((error) => ({ refusal: error.message, command: error.command }));
  }

  #draw(step) {
    const facts = JSON.stringify(step);
    if (facts === this.#drawn) return;
    const put = step.path === this.#step?.path ? refill : fill;
    [this.#step, this.#drawn] = [step, facts];
    if (step.path && !this.#path) this.#setPath(step.path);
    const showAll = () => {
      this.#isWhole = true;
      this.#crumbs.focus({ preventScroll: true });
      return this.#load();
    };
    const [upper, lower] = step.refusal ? [refusal(step)] : drawStep(step, {
      rest: () => this.source.rest?.(step.path) ?? h("div", {}, button("Show all of it", showAll)),
      children: async (offset) => (await this.source.load(step.path, { offset })).children.rows,
    });
    put(this.#upper, upper);
    put(this.#lower, lower);
    this.#comparison.hidden = step.output?.text == null;
  }

  async #fitPicker() {
    const place = numbered(this.#path);
    if (!place || this.#parent === place.parent) return;
    const { children } = await this.#fetch((this.#parent = place.parent), { limit: 0 });
    const last = children?.last_number;
    this.#slider.hidden = !last;
    this.#numberBox.max = this.#slider.max = last ?? "";
    this.#slider.value = this.#numberBox.value;
    this.#picker.querySelector("span").textContent = children?.noun.replace(/^./, (first) => first.toUpperCase()) ?? "Number";
  }

  async #compare() {
    const [typed, step] = [this.#otherBox.value.trim(), this.#step];
    if (!typed || step.output?.text == null) return fill(this.#difference);
    const path = /^\d+$/.test(typed) ? numbered(step.path)?.at(Number(typed)) ?? typed : typed;
    const [other, own] = await Promise.all([this.#fetch(path, { whole: true }), step.output.cut ? this.#fetch(step.path, { whole: true }) : step]);
    if (step !== this.#step || typed !== this.#otherBox.value.trim()) return;
    const [before, after] = [other.output, own.output ?? step.output];
    if (other.refusal) return fill(this.#difference, refusal(other));
    if (before?.text == null) return fill(this.#difference, note(`${path} has no output to compare.`));
    const isCut = before.cut || after.cut;
    fill(this.#difference, note("From ", stepLink(other.path), " to this step", isCut && ", as far as this page holds them", "."),
      before.text === after.text ? h("p", {}, "They are the same.") : diff(before.text, after.text));
  }
}

const refusal = ({ refusal: text, command }) => [h("p.warning", { role: "status" }, text), command && block(command)];
