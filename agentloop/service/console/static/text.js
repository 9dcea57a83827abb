// Text from users, models and tools. What can't be seen, or would reorder its neighbours, is shown as its escape.

import { h } from "./dom.js";

const HIDDEN = /((?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])/u;
// Lines, spaces, and what Persian, Indic scripts and emoji are spelled with.
const PROSE_NEEDS = /[\n\t\p{Zs}]|\u200c|\u200d|\ufe0f/u;
const LETTER = String.raw`(?=[\p{L}\p{M}])[\p{scx=Hebr}\p{scx=Arab}\p{scx=Syrc}\p{scx=Thaa}\p{scx=Nkoo}]`;
const RIGHT_TO_LEFT = new RegExp(`((?=\\p{L})${LETTER}(?: ?${LETTER})*)`, "u");
const WORDS = { true: "yes", false: "no", null: "none", undefined: "not given", "[]": "empty", "{}": "empty" };

/** For reading: it keeps its lines and its own direction. */
export function prose(text) {
  const parts = split(text.replaceAll("\r\n", "\n"), HIDDEN, (char) => (PROSE_NEEDS.test(char) ? char : marked(char)));
  return h("div.prose", { dir: "auto" }, parts);
}

/** For ids and arguments: it hides nothing, and runs in stored order. Only right-to-left words read their own way. */
export function literal(text) {
  return h("span.literal", exactly(text));
}

export function names(people) {
  return people.map((name, index) => [index > 0 && ", ", literal(name)]);
}

/** Each argument by name, whole. */
export function argumentList(values) {
  return isObject(values) && !Object.keys(values).length ? h("p.quiet", "No arguments") : valueView(values);
}

/** Any JSON value, whole, for someone who does not read JSON. Text has quotes only where its ends could not be seen. */
export function valueView(value) {
  if (typeof value === "string") {
    const lines = (/^\s|\s$|^$/.test(value) ? `"${value}"` : value).split("\n");
    return h("span.literal", lines.map((line, index) => [index > 0 && "\n", exactly(line)]));
  }
  if (Array.isArray(value) && value.length) return h("ol.items", value.map((each) => h("li", valueView(each))));
  if (isObject(value) && Object.keys(value).length) {
    const row = ([name, member]) => [h("dt", literal(name)), h("dd", valueView(member))];
    return h("dl.arguments", Object.entries(value).map(row));
  }
  const text = JSON.stringify(value);
  return text in WORDS ? h("i", WORDS[text]) : h("span.literal", text);
}

export function hasHidden(text) {
  return split(text, HIDDEN, (char) => !/[\r\n\t]/.test(char)).includes(true);
}

/** JSON for a text field, where nothing can be marked. It parses back to the same value. */
export function editable(value) {
  const lines = JSON.stringify(value, null, 2).split("\n");
  return lines.map((line) => split(line, HIDDEN, escaped).join("")).join("\n");
}

/** As JSON.parse, but an integer that a double would round keeps its digits. */
export function parse(text) {
  const isTooLong = (value) => typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return JSON.parse(text, (_, value, context) => (isTooLong(value) ? JSON.rawJSON(context.source) : value));
}

export function isObject(value) {
  return value != null && Object.getPrototypeOf(value) === Object.prototype;
}

/** Each simple value in it, as text. */
export function leaves(value) {
  if (isObject(value) || Array.isArray(value)) return Object.values(value).flatMap(leaves);
  return [typeof value === "string" ? value : JSON.stringify(value)];
}

function exactly(text) {
  return split(text, HIDDEN, marked, (rest) => split(rest, RIGHT_TO_LEFT, (words) => h("bdi", words)));
}

function split(text, pattern, onMatch, onRest = (rest) => rest) {
  return text.split(pattern).map((part, index) => (index % 2 ? onMatch(part) : onRest(part)));
}

function marked(char) {
  return h("mark", { title: "A character that can't be seen" }, escaped(char));
}

function escaped(char) {
  return char.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
