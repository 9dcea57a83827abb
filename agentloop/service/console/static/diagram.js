// The machine's table, drawn with a run's path lit. It knows no state by name: they fill two columns, in order.

import { h, redraw, svg } from "./dom.js";
import { kindOf } from "./words.js";

const [WIDTH, HEIGHT, PITCH, MARGIN, GAP] = [136, 28, 50, 56, 92];

export function diagram(machine) {
  const node = h("div.diagram");
  const update = (run) => redraw(node, [run.path, kindOf(run)], () => draw(machine, run.path, kindOf(run).tone));
  return { node, update };
}

function draw({ states, edges }, path, tone) {
  const rows = Math.ceil(states.length / 2);
  const places = new Map(states.map((state, index) => [state, place(index >= rows ? 1 : -1, index % rows)]));
  const taken = new Set(path.slice(1).map((state, index) => `${path[index]} ${state}`));
  const arrows = edges.map(([source, move, target]) => {
    const look = taken.has(`${source} ${target}`) ? "lit" : "unlit";
    const shape = { d: curve(places.get(source), places.get(target)), "marker-end": `url(#${look})` };
    return svg(`path.edge.${look}`, shape, svg("title", `${source} → ${target}: ${move}`));
  });
  const half = GAP / 2 + WIDTH + MARGIN;
  const viewBox = [-half, -HEIGHT / 2 - 2, 2 * half, (rows - 1) * PITCH + HEIGHT + 4].join(" ");
  return svg(
    `svg.${tone}`,
    { viewBox, role: "img", "aria-label": `The states of this run: ${path.join(", ")}` },
    svg("defs", head("lit"), head("unlit")),
    arrows.toSorted((one, other) => one.matches(".lit") - other.matches(".lit")), // lit ones on top
    states.map((state) => box(state, places.get(state), path)),
  );
}

/** `side` is -1 on the left and 1 on the right. */
function place(side, row) {
  return { side, row, x: (side * (GAP + WIDTH)) / 2, y: row * PITCH };
}

function box(state, { x, y }, path) {
  const visits = path.filter((each) => each === state).length;
  const look = state === path.at(-1) ? "lit.current" : visits ? "lit" : "unlit";
  return svg(
    `g.state.${look}`,
    { transform: `translate(${x} ${y})`, "data-state": state },
    svg("rect", { x: -WIDTH / 2, y: -HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: 7 }),
    svg("text", state.replaceAll("_", " "), visits > 1 && svg("tspan", ` ×${visits}`)),
  );
}

/** Arrows leave a box below its middle and arrive above it, so that opposite ones don't overlap. */
function curve(from, to) {
  const rows = to.row - from.row;
  if (from.side !== to.side) {
    const [start, end] = [from.y + 6, to.y - 5 - rows];
    return `M${(from.side * GAP) / 2} ${start} C0 ${start} 0 ${end} ${(to.side * GAP) / 2} ${end}`;
  }
  if (Math.abs(rows) === 1) return `M${from.x - 10 * rows} ${from.y + (rows * HEIGHT) / 2} v${rows * (PITCH - HEIGHT)}`;
  const edge = from.x + (from.side * WIDTH) / 2;
  const bulge = edge + from.side * (24 + 9 * Math.abs(rows));
  const [start, end] = [from.y + 7, to.y - 7];
  return `M${edge} ${start} C${bulge} ${start} ${bulge} ${end} ${edge} ${end}`;
}

function head(id) {
  const size = { markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse" };
  const triangle = svg("path", { d: "M0 0L7 3.5L0 7z" });
  return svg(`marker.${id}`, { id, ...size, refX: 6.5, refY: 3.5, orient: "auto" }, triangle);
}
