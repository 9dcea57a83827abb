// Charts and tables. Sizes are percentages, so that a chart fits any width and its text keeps its size.

import { h, svg } from "./dom.js";

const percent = (share) => `${(100 * share).toFixed(3)}%`;

/** The first cell of each row is its heading. */
export function table(headings, rows) {
  const line = ([first, ...rest]) =>
    h(
      "tr",
      h("th", { scope: "row" }, first),
      rest.map((cell) => h("td", cell)),
    );
  const head = h(
    "tr",
    headings.map((heading) => h("th", { scope: "col" }, heading)),
  );
  return h("table", h("thead", head), h("tbody", rows.map(line)));
}

/** A table whose rows each have a bar. Items have a `label`, a `value` and perhaps a `tone`. */
export function bars(items, kind, unit) {
  const total = items.reduce((sum, { value }) => sum + value, 0);
  const rows = items.map(({ label, value, tone = "plain" }) => [
    [
      label,
      svg(
        `svg.share.${tone}`,
        { "aria-hidden": "true" },
        svg("rect", { width: percent(value / total), height: 6, rx: 3 }),
      ),
    ],
    value.toLocaleString(),
    (value / total).toLocaleString([], { style: "percent", maximumFractionDigits: 1 }),
  ]);
  return items.length > 0 && table([kind, unit, "Share"], rows);
}

/** A column for each item, under `lines`. Each has a `label` and a `value`, and a line may be a limit. */
export function columns(items, lines, format) {
  const top = rounded(Math.max(...[...items, ...lines].map(({ value }) => value)));
  const [height, width] = [(value) => percent(1 - value / top), 1 / items.length];
  const rule = (look, value) => svg(`line.${look}`, { x1: 0, x2: "100%", y1: height(value), y2: height(value) });
  const column = ({ label, value }, index) => {
    const isOver = lines.some((line) => line.isLimit && value >= line.value);
    const [x, y, thick] = [
      percent((index + 0.5) * width - Math.min(0.4 * width, 0.05)),
      height(value),
      Math.min(0.8 * width, 0.1),
    ];
    const place = { x, y, width: percent(thick), height: percent(value / top) };
    return svg(`rect.${isOver ? "bad" : "busy"}`, place, svg("title", `${label}: ${format(value)}`));
  };
  const most = items.reduce((best, each) => (each.value > best.value ? each : best));
  const words = most.value
    ? `A column for each day. The most was ${format(most.value)}, on ${most.label}.`
    : "Nothing was spent.";
  const [marks, look] = [[top, top / 2, 0], (line) => (line.isLimit ? "limit" : "pace")];
  const drawn = [
    marks.map((value) => rule("grid", value)),
    items.map(column),
    lines.map((line) => rule(look(line), line.value)),
  ];
  const ends = new Set([
    items[0],
    ...(items.length % 2 || items.length > 20 ? [items[items.length >> 1]] : []),
    items.at(-1),
  ]);
  return h(
    "figure.chart",
    h(
      "div.scale",
      { "aria-hidden": "true" },
      marks.map((value) => h("span", format(value))),
    ),
    svg("svg.plot", { role: "img", "aria-label": words }, drawn),
    h(
      "div.dates",
      { "aria-hidden": "true" },
      [...ends].map(({ label }) => h("span", label)),
    ),
    h(
      "figcaption",
      lines.map((line) => h(`span.${look(line)}`, line.label)),
    ),
  );
}

/** Up to a number whose half is round too. */
function rounded(most) {
  if (!most) return 2;
  const unit = 10 ** Math.floor(Math.log10(most));
  return unit * [1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10, 12].find((step) => step * unit > most);
}
