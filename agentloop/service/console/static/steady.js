// A list that follows live data without moving what an operator is aiming at or working in.
//
// A row is built once for its key. While the pointer is on the list, rows are only added, at the end. A row whose
// item has left is marked `gone`, which turns its buttons off, and stays for as long as it is in use.

import { isInUse, mark } from "./forms.js";

const LOOK_AGAIN_MS = 100;
const hasPointer = matchMedia("(hover: hover)"); // after a touch, :hover sticks

/**
 * Returns `show(items)`, which takes a Map by key. `build(item)` gives a row's node, and `update(node, item)` must keep
 * its size. `onMove` is told of each change that was made.
 */
export function steadyList(list, { build, update, onMove }) {
  const rows = new Map();
  let items, timer;

  function draw() {
    clearTimeout(timer);
    for (const [key, node] of rows) mark(node, "gone", !items.has(key));
    const isAsked = list.querySelector(".gone.spent"); // the operator's own doing
    const isAimedAt = !isAsked && hasPointer.matches && list.matches(":hover:has(a, form)");
    const before = [...list.children];
    add();
    if (!isAimedAt) tidy();
    for (const [key, item] of items) if (rows.has(key)) update?.(rows.get(key), item);
    if (!same(before, [...list.children])) onMove?.();
    if (!same([...items.keys()].map((key) => rows.get(key)), [...list.children])) {
      timer = setTimeout(() => list.isConnected && draw(), LOOK_AGAIN_MS);
    }
  }

  function add() {
    for (const [key, item] of items) if (!rows.has(key)) rows.set(key, list.appendChild(build(item)));
  }

  function tidy() {
    const focused = list.contains(document.activeElement) && document.activeElement;
    for (const [key, node] of rows) {
      if (items.has(key) || (isInUse(node) && !node.matches(".spent"))) continue;
      node.remove();
      rows.delete(key);
    }
    let place = list.firstElementChild;
    for (const key of items.keys()) {
      while (place?.matches(".gone")) place = place.nextElementSibling;
      if (rows.get(key) === place) place = place.nextElementSibling;
      else list.insertBefore(rows.get(key), place);
    }
    if (focused) (focused.isConnected ? focused : list).focus({ preventScroll: true });
  }

  return (latest) => {
    items = latest;
    draw();
  };
}

function same(these, those) {
  return these.length === those.length && these.every((each, index) => each === those[index]);
}
