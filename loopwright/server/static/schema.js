// A form's fields, built from a JSON Schema.
//
// A field is `{ element, read }`. `read` gives JSON text, so that 2**64 and 1.0 arrive as they were typed, or undefined
// if the field is blank. The server alone checks a value against the schema.

import { button, fill, h } from "./shared/dom.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const NOUNS = { string: "text", integer: "whole number", number: "number", boolean: "yes or no", array: "list", object: "object", null: "null" };
const LIMITS = {
  pattern: "matching %", minimum: "at least %", exclusiveMinimum: "over %", maximum: "at most %",
  exclusiveMaximum: "under %", multipleOf: "a multiple of %", minLength: "length at least %", maxLength: "length at most %",
  minItems: "at least % long", maxItems: "at most % long",
};
const FORMATS = {
  date: "date, such as 2030-12-31", time: "time, such as 17:30:00", "date-time": "date and time, such as 2030-12-31T17:30:00Z",
  duration: "duration, such as P3DT12H",
};
const DEEPEST = 12; // a schema may refer to itself
let made = 0;

/** The fields for a value of `schema`. `read` gives undefined if it has shown a fault beside one of them. */
export function schemaFields(label, schema) {
  const { element, read } = fieldFor(label, schema, { root: schema, depth: 0, isRequired: true });
  return {
    element,
    isCompound: element.matches("fieldset"),
    isJson: element.matches(":has(> textarea.code)"),
    read() {
      clearFaults(element);
      const json = read("");
      return element.querySelector(".fault:not(:empty)") ? undefined : json;
    },
    /** Whatever has been entered, as JSON. */
    draft() {
      const json = read("");
      clearFaults(element);
      return json ?? "";
    },
    /** Show each of a refusal's problems, such as `stops.0.city: Too short`, beside the field that it names. */
    refuse(reason) {
      const fields = [...element.querySelectorAll("[data-place]")].reverse(); // so the innermost comes first
      for (const problem of reason.split(/; (?=[^;]+: )/)) {
        const named = fields.find(({ dataset: { place } }) => problem.startsWith(`${place}: `) || problem.startsWith(`${place}.`));
        showFault(named ?? element, named ? problem.slice(named.dataset.place.length + 1).trim() : problem);
      }
    },
  };
}

/** A box for any text, which `toJson` converts or refuses by throwing. */
export function textField(label, hint, toJson, text = "") {
  const box = h("textarea.code", { rows: 3 }, text);
  const element = labelled(label, hint, box);
  const read = () => {
    clearFaults(element);
    return box.value.trim() ? attempt(element, () => toJson(box.value)) : showFault(element, "Fill this in.");
  };
  return { element, box, read, refuse: (reason) => showFault(element, reason) };
}

export function strictJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch (error) {
    throw new Error(`This is not JSON, in which text takes double quotes. ${error.message}`);
  }
}

function fieldFor(label, given, context) {
  const schema = simplified(given, context.root);
  const hint = [describe(schema, context.root), (!context.isRequired || schema.isNullable) && "optional",
    schema.default != null && `by default ${JSON.stringify(schema.default)}`];
  const about = [hint.filter(Boolean).join(", "), schema.description].filter(Boolean).join(". ");
  const build = context.depth < DEEPEST && !choicesOf(schema) && groupBuilder(schema);
  const { element, read } = build ? group(label, about, schema, build, context) : single(label, about, schema);
  return {
    element,
    read(place) {
      element.dataset.place = place;
      const json = attempt(element, () => read(place));
      if (json !== undefined || !context.isRequired || element.querySelector("[aria-invalid]")) return json;
      return schema.isNullable ? "null" : showFault(element, "Fill this in.");
    },
  };
}

/** `schema` with its reference followed, and with "or null" taken out as `isNullable`. */
function simplified(schema, root, depth = 0) {
  if (typeof schema !== "object" || !schema || depth > DEEPEST) return {};
  const { $ref, anyOf, allOf, ...rest } = schema;
  const merged = (inner, more) => ({ ...simplified(inner, root, depth + 1), ...rest, ...more });
  if ($ref) return merged($ref.split("/").slice(1).reduce((node, key) => node?.[key], root));
  if (allOf?.length === 1) return merged(allOf[0]);
  const options = anyOf ?? (Array.isArray(schema.type) ? schema.type.map((type) => ({ type })) : []);
  const others = options.filter((option) => option.type !== "null");
  const isNullable = others.length < options.length;
  if (Array.isArray(rest.type)) delete rest.type;
  if (others.length === 1) return merged(others[0], { isNullable });
  return options.length ? { ...rest, anyOf: options, isNullable } : rest;
}

const choicesOf = (schema) => schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);

/** The type in words. */
function describe(schema, root, depth = 0) {
  const inner = (part) => (depth > 2 ? "…" : describe(simplified(part, root), root, depth + 1));
  const options = schema.anyOf ?? schema.oneOf;
  if (options) return options.map(inner).join(" or ");
  if (schema.enum || "const" in schema) return depth ? choicesOf(schema).map((value) => JSON.stringify(value)).join(" or ") : "one choice";
  if (schema.prefixItems) return `[${schema.prefixItems.map(inner).join(", ")}]`;
  if (schema.properties) return schema.title ?? "object";
  const held = [schema.items, schema.additionalProperties].find((part) => part && Object.keys(part).length);
  const limits = Object.entries(LIMITS).filter(([key]) => key in schema).map(([key, words]) => words.replace("%", () => schema[key]));
  const noun = FORMATS[schema.format] ?? schema.format ?? NOUNS[schema.type] ?? "any value";
  return [noun + (held ? ` of ${inner(held)}` : ""), ...limits].join(", ");
}

function single(label, about, schema) {
  const choices = choicesOf(schema);
  if (choices) {
    const nameOf = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : typeof value === "string" && value ? value : JSON.stringify(value));
    const select = h("select", {}, h("option"), choices.map((value) => h("option", {}, nameOf(value))));
    return { element: labelled(label, about, select), read: () => JSON.stringify(choices[select.selectedIndex - 1]) };
  }
  if (schema.type === "string") {
    const box = schema.format ? h("input") : h("textarea", { rows: 1 });
    return { element: labelled(label, about, box), read: () => (box.value ? JSON.stringify(box.value) : undefined) };
  }
  const isNumber = schema.type === "integer" || schema.type === "number";
  const box = isNumber ? h("input") : h("textarea.code", { rows: 2 });
  const toJson = isNumber ? (text) => (NUMBER.test(text) ? text : JSON.stringify(text)) : strictJson;
  return { element: labelled(label, isNumber ? about : `JSON: ${about}`, box), read: () => (box.value.trim() ? toJson(box.value.trim()) : undefined) };
}

function groupBuilder(schema) {
  if (Object.keys(schema.properties ?? {}).length) return objectFields;
  return schema.type === "array" && !schema.prefixItems && listFields;
}

/** An object or a list. One that may be left out is built when it is switched on, which ends any recursion. */
function group(label, about, schema, build, context) {
  const body = h("div.stack");
  const open = () => (inner ??= build(body, label, schema, { ...context, depth: context.depth + 1 }));
  const change = () => {
    open();
    body.hidden = !toggle.checked;
  };
  const toggle = (!context.isRequired || schema.isNullable) && h("input", { type: "checkbox", change });
  let inner = null;
  if (!toggle) open();
  const element = h("fieldset.entry", { tabindex: -1 });
  const [hint, fault] = remarks(element, about);
  fill(element, h("legend.caption", {}, toggle ? h("label", {}, toggle, label) : h("b", {}, label), hint), fault, body);
  return { element, read: (place) => (!toggle || toggle.checked ? inner((key) => (place ? `${place}.${key}` : `${key}`)) : undefined) };
}

const titleOf = (key) => key.replaceAll("_", " ").replace(/^./, (letter) => letter.toUpperCase());

function objectFields(body, label, schema, context) {
  const fields = Object.entries(schema.properties).map(([key, part]) =>
    [key, fieldFor(part.title ?? titleOf(key), part, { ...context, isRequired: Boolean(schema.required?.includes(key)) })]);
  fill(body, fields.map(([, { element }]) => element));
  return (placeOf) => {
    const given = fields.map(([key, { read }]) => [key, read(placeOf(key))]).filter(([, json]) => json !== undefined);
    return `{${given.map(([key, json]) => `${JSON.stringify(key)}: ${json}`).join(", ")}}`;
  };
}

function listFields(body, label, schema, context) {
  const items = new Set();
  const add = () => {
    const item = fieldFor("Item", schema.items, { ...context, isRequired: true });
    const remove = () => {
      items.delete(item);
      row.remove();
      adder.focus();
    };
    const row = h("li", {}, h("div", {}, item.element, button("Remove", remove)));
    items.add(item);
    list.append(row);
    row.querySelector("input, select, textarea, button").focus();
  };
  const [list, adder] = [h("ol"), button(`Add to ${label}`, add)];
  fill(body, list, h("div.row", {}, adder));
  return (placeOf) => `[${[...items].map(({ read }, index) => read(placeOf(index)) ?? "null").join(", ")}]`;
}

function labelled(label, about, control) {
  control.id = `field-${++made}`;
  const [hint, fault] = remarks(control, about);
  return h("div.entry", { input: ({ currentTarget }) => clearFaults(currentTarget) }, h("div.caption", {}, h("label", { for: control.id }, label), hint), control, fault);
}

/** The hint and the place for a fault, which a screen reader gives with `control`. */
function remarks(control, about) {
  const parts = [h("span.note", { id: `hint-${++made}` }, about), h("p.fault", { id: `fault-${made}` })];
  control.setAttribute("aria-describedby", parts.map(({ id }) => id).join(" "));
  return parts;
}

function attempt(element, read) {
  try {
    return read();
  } catch (error) {
    return showFault(element, error.message);
  }
}

const controlOf = (element) => (element.matches("fieldset") ? element : element.querySelector("[aria-describedby]"));

function showFault(element, text) {
  const fault = element.querySelector(":scope > .fault");
  fault.append(fault.textContent && "\n", text);
  controlOf(element).setAttribute("aria-invalid", "true");
}

function clearFaults(element) {
  for (const fault of element.querySelectorAll(".fault")) fill(fault);
  for (const control of [element, ...element.querySelectorAll("[aria-invalid]")]) control.removeAttribute("aria-invalid");
}
