// Elements are only ever built here. A string child becomes a text node, never markup.

/** `h("p.quiet", {title: "x"}, "text")`. The attributes may be left out, and so may any child, as null or false. */
export function h(selector, ...rest) {
  return build((tag) => document.createElement(tag), selector, rest);
}

export function svg(selector, ...rest) {
  return build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

const drawn = new WeakMap();

/** Draws again only if `value` has changed, so that a selection in the node survives other updates. */
export function redraw(node, value, draw) {
  const mark = JSON.stringify(value);
  if (drawn.get(node) === mark) return;
  drawn.set(node, mark);
  fill(node, draw());
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  fill(node, rest);
  return node;
}
