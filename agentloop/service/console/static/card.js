// The frame of one thing to read or decide.

import { h } from "./dom.js";
import { button } from "./forms.js";
import { prose } from "./text.js";

const SHORT = 240; // characters

export function card(title, tone, ...children) {
  const dismiss = button("Dismiss", () => node.classList.add("spent"));
  const header = h("header", h("h3.clip", title), h("span.closed", h("span.clip", "No longer open"), dismiss));
  const node = h(`section.card.${tone}`, { "aria-label": title }, header, h("div.body", children));
  return node;
}

/** Pairs of a label and its content. One with no content is left out. */
export function facts(pairs) {
  const given = pairs.filter(([, content]) => content && content.length !== 0);
  return given.length > 0 && h("dl.facts", given.map(([label, content]) => [h("dt", label), h("dd", content)]));
}

export function remark(tone, ...children) {
  return h(`div.remark.${tone}`, children);
}

/** Long text starts folded, so that it can't push a decision out of sight. */
export function brief(text) {
  if (text.length <= SHORT && text.split("\n").length <= 3) return prose(text);
  return h("details.brief", h("summary", prose(`${text.slice(0, SHORT / 2).replace(/\s+/g, " ")}…`)), prose(text));
}
