// The frame of one thing to read or decide.

import { h } from "./dom.js";
import { button } from "./forms.js";

export function card(title, tone, ...children) {
  const dismiss = button("Dismiss", () => node.classList.add("spent"));
  const header = h("header", h("h3.clip", title), h("span.closed", "No longer open", dismiss));
  const node = h(`section.card.${tone}`, { "aria-label": title }, header, h("div.body", children));
  return node;
}

/** Pairs of a label and its content. One with no content is left out. */
export function facts(pairs) {
  const given = pairs.filter(([, content]) => content && content.length !== 0);
  return h("dl.facts", given.map(([label, content]) => [h("dt", label), h("dd", content)]));
}
