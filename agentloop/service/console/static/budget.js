// How much of each limit a run has spent.

import { h, redraw } from "./dom.js";
import { sentence } from "./words.js";

const number = (digits) => (value) => value.toLocaleString([], { maximumFractionDigits: digits });
const seconds = (value) => `${number(value < 1 ? 2 : 1)(value)} s`;
const dollars = (value) => `$${number(4)(value)}`;

export const LIMITS = [
  { name: "steps", spent: "steps", reason: "steps", unit: "steps", step: 1, format: number(0) },
  { name: "seconds", spent: "seconds", reason: "time", unit: "seconds", step: "any", format: seconds },
  { name: "tokens", spent: "total_tokens", reason: "tokens", unit: "tokens", step: 1, format: number(0) },
  { name: "cost", spent: "cost", reason: "cost", unit: "dollars", step: "any", format: dollars },
];

export function budget() {
  const node = h("div.meters");
  const meters = (run) => LIMITS.map((limit) => meter(limit, run));
  return { node, update: (run) => redraw(node, [run.usage, run.limits, run.reason], () => meters(run)) };
}

function meter({ name, spent: key, reason, format }, run) {
  const [label, spent, limit] = [sentence(reason), run.usage[key], run.limits[name]];
  const share = limit === null ? 0 : Math.min((spent ?? 0) / limit, 1);
  const tone = share === 1 || run.reason === reason ? "bad" : share > 0.75 ? "wait" : "busy";
  const isGuess = run.usage.estimated && ["tokens", "cost"].includes(name);
  const used = spent === null ? "Not priced" : `${isGuess ? "about " : ""}${format(spent)}`;
  const ceiling = limit !== null ? ` of ${format(limit)}` : spent === null ? "" : ", no limit";
  return h(
    `div.meter.${tone}`,
    h("div.line", label, h("span.clip", h(spent === null ? "span.quiet" : "b", used), h("span.quiet", ceiling))),
    h("progress", { value: share, "aria-label": label, "aria-valuetext": used + ceiling }),
  );
}
