// A form made from a JSON Schema. Only typing changes a value, so a field that is left alone keeps exactly what it had.

import { fill, h } from "./dom.js";
import { button } from "./forms.js";
import { blank, choicesOf, defaultOf, fits, kindsOf, resolved, same, typeOf } from "./schemas.js";
import { editable, hasHidden, leaves, literal, parse, valueView } from "./text.js";
import { sentence } from "./words.js";

const NUMBERS = {
  integer: [/^-?(0|[1-9]\d*)$/, "must be a whole number, such as 1200"],
  number: [/^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i, "must be a number, such as 1200.50"],
  decimal: [/^-?\d+(\.\d+)?$/, "must be a number, such as 1200.50"],
};
const KINDS = { string: "Text", integer: "Whole number", array: "List", object: "Fields", boolean: "Yes or no" };
const EXAMPLES = { "date-time": "2030-01-31T09:00:00Z", "iso-date-time": "2030-01-31T09:00", "iso-time": "09:00" };
const SHORT = 20; // characters, for a field that shares its line
// What is stored for a secret: its place among the original's values or, if it was typed, only that it is gone.
const [SECRET, LOST] = ["\0secret ", "(not kept)"];
let ids = 0;

/** With no schema it takes JSON. `kept` stores an edit, without its secrets, and has the one to carry on from. */
export function schemaForm(schema, original, { label = "Value", kept, onChange } = {}) {
  const given = leaves(original);
  const restore = (text) => (text.startsWith(SECRET) && given[text.slice(SECRET.length)]) || text;
  let value = [withTexts(kept?.get(), restore), original, blank(schema, schema)].find((each) => each !== undefined);
  const edited = () => (same(value, original) ? undefined : value);

  function set(latest) {
    value = latest;
    const secrets = [...node.querySelectorAll("[data-secret]")].map((box) => box.value);
    const isSecret = (text) => text && secrets.includes(text.replace(/\r\n?/g, "\n")); // as a text box has it
    const hide = (text) => (given.includes(text) ? SECRET + given.indexOf(text) : LOST);
    kept?.set(withTexts(edited(), (text) => (isSecret(text) ? hide(text) : text)));
    onChange?.();
  }

  const node = h("div.fields", slot({ root: schema, schema, value, set, label, isRequired: true, isTop: true }));

  function read() {
    const faulty = node.querySelector("[data-fault]");
    if (!faulty) return value;
    faulty.ariaInvalid = true;
    faulty.focus();
    throw new Error(faulty.dataset.fault);
  }

  return { node, read, edited };
}

function withTexts(value, change) {
  const text = JSON.stringify(value, (_, each) => (typeof each === "string" ? change(each) : each));
  return text && parse(text);
}

/** The controls of one value. They call `place.set` with each value that it is given. */
function slot(place) {
  const kinds = kindsOf(place.schema, place.root);
  const others = kinds.filter((kind) => kind.type !== "null");
  const hint = resolved(place.schema, place.root).description;
  // A simple value that may be missing needs no switch: it is left empty.
  const empty = others.length < kinds.length ? null : undefined;
  const isSimple = others.length === 1 && !["object", "array"].includes(others[0].type);
  return isSimple || kinds.length === 1
    ? control({ ...place, hint, empty }, others[0] ?? {})
    : union(place, kinds, hint);
}

function control(place, kind) {
  const isOf = (type) => kind.type === type && [type, "undefined"].includes(typeOf(place.value));
  if (choicesOf(kind)) return choice(place, choicesOf(kind));
  if (isOf("object")) return kind.properties ? record(place, kind) : mapping(place, kind);
  if (isOf("array")) return list(place, kind);
  return ["string", "integer", "number"].includes(kind.type) ? scalar(place, kind) : anything(place);
}

function union(place, kinds, hint) {
  const name = (kind) => (kind.type === "null" ? "None" : (kind.title ?? KINDS[kind.type] ?? "Number"));
  const first = Math.max(
    kinds.findIndex((kind) => fits(kind, place.value, place.root)),
    0,
  );
  const options = kinds.map((kind, index) => h("option", { selected: index === first }, name(kind)));
  const [select, body] = [h("select", { onchange }, options), h("div.fields")];
  const values = new Map([[first, place.value]]); // so that looking at another kind loses nothing

  function draw(index) {
    const set = (latest) => values.set(index, latest) && place.set(latest);
    const inner = { ...place, set, value: values.get(index), isTop: true, isRequired: true };
    fill(body, kinds[index].type !== "null" && control(inner, kinds[index]));
  }

  function onchange() {
    const index = select.selectedIndex;
    if (!values.has(index)) values.set(index, blank(kinds[index], place.root));
    draw(index);
    place.set(values.get(index));
  }

  draw(first);
  return group({ ...place, hint, isTop: false }, labelled({ label: "Kind" }, select), body);
}

function record(place, { properties, required = [] }) {
  let value = place.value ?? {};
  const isMeant = place.isRequired || place.value !== undefined;
  const members = Object.entries(properties).map(([key, schema]) => {
    const set = (latest) => place.set((value = { ...value, [key]: latest }));
    // A field that is left out would take its default, so it shows that, and can't be left out by emptying it.
    const usual = defaultOf(schema, place.root);
    const own = Object.hasOwn(value, key) && value[key] !== undefined ? value[key] : usual;
    const isRequired = usual != null || (isMeant && required.includes(key));
    return slot({ root: place.root, schema, value: own, set, label: sentence(key), isRequired });
  });
  const fixed = Object.keys(value).filter((key) => !Object.hasOwn(properties, key)); // such as an id, or a total
  const shown = (key) =>
    h("div.field", h("span", literal(key), h("span.quiet", " can't be edited")), valueView(value[key]));
  return group(place, members, fixed.map(shown));
}

function list(place, { prefixItems, items, maxItems = Infinity }) {
  const rows = (place.value ?? []).map((value) => ({ value }));
  const tell = () => place.set(rows.map((row) => row.value));
  const draw = (row, index) => member(place, row, prefixItems?.[index] ?? items, `${place.label} ${index + 1}`, tell);
  const isFixed = prefixItems && !items;
  return isFixed ? group(place, rows.map(draw)) : growing(place, rows, draw, tell, items, maxItems);
}

function mapping(place, { additionalProperties: schema }) {
  const rows = Object.entries(place.value ?? {}).map(([key, value]) => ({ key, value }));
  const boxes = new Map();

  function tell() {
    for (const row of rows) {
      const isTwice = rows.some((other) => other !== row && other.key === row.key);
      judge(
        boxes.get(row),
        place,
        row.key === undefined ? "needs a name for each entry" : isTwice && "has a name twice",
      );
    }
    place.set(Object.fromEntries(rows.map(({ key = "", value }) => [key, value])));
  }

  function draw(row) {
    boxes.set(row, h("input", { value: row.key, oninput: ({ target }) => tell((row.key = target.value)) }));
    return [labelled({ label: "Name" }, boxes.get(row)), member(place, row, schema, "Value", tell)];
  }

  return growing(place, rows, draw, tell, schema, Infinity);
}

function member({ root }, row, schema, label, tell) {
  return slot({ root, schema, value: row.value, set: (latest) => tell((row.value = latest)), label, isRequired: true });
}

/** Rows that can be added and removed. */
function growing(place, rows, drawRow, tell, schema, most) {
  const body = h("div.rows");
  const add = button("Add", () => change(rows.push({ value: blank(schema, place.root) })), {
    "aria-label": `Add to ${place.label}`,
  });
  const remove = (index) =>
    button("Remove", () => change(rows.splice(index, 1)), { "aria-label": `Remove ${place.label} ${index + 1}` });

  function draw() {
    fill(
      body,
      rows.map((row, index) => h("div.entry", h("div.fields", drawRow(row, index)), remove(index))),
    );
    add.hidden = rows.length >= most;
  }

  function change() {
    draw();
    tell();
    add.focus();
  }

  draw();
  return group({ ...place, isTop: false }, body, h("div.rows", h("div", add)));
}

function choice(place, choices) {
  const isListed = choices.some((each) => same(each, place.value));
  const mayBeEmpty = place.empty === null || !place.isRequired;
  const all = [...(isListed ? (mayBeEmpty ? [place.empty] : []) : [place.value]), ...choices];
  const name = (each) => ({ true: "Yes", false: "No", null: "None" })[JSON.stringify(each)] ?? textOf(each);
  const options = all.map((each) => h("option", { selected: same(each, place.value) }, name(each)));
  const select = h("select", { onchange }, options);
  const check = (value) => judge(select, place, value === undefined && place.isRequired && "needs a choice");

  function onchange() {
    check(all[select.selectedIndex]);
    place.set(all[select.selectedIndex]);
  }

  check(place.value);
  return labelled(place, select);
}

function scalar(place, { type, format, writeOnly }) {
  const [pattern, fault] = NUMBERS[format] ?? NUMBERS[type] ?? [];
  const isLost = place.value === LOST;
  const text = place.value === null || isLost ? "" : textOf(place.value);
  const isDate = format === "date" && /^(\d{4}-\d\d-\d\d)?$/.test(text);
  const placeholder = place.empty === null && place.value !== "" && !isLost ? "None" : EXAMPLES[format];
  const attributes = { oninput, autocomplete: "off", placeholder };
  // Not type=number, which rounds, and which the mouse wheel changes.
  const box =
    pattern || isDate
      ? h("input", { ...attributes, type: isDate ? "date" : "text", value: text })
      : h("textarea", { ...attributes, rows: 1 }, text);
  const unseen = h("div", hasHidden(text) && literal(text));
  if (writeOnly) Object.assign(box, { spellcheck: false }).dataset.secret = "";

  function oninput() {
    const typed = pattern ? box.value.trim() : box.value;
    const isEmpty = !typed && (pattern || isDate || place.empty === null || place.value === undefined);
    const isSound = !pattern || pattern.test(typed);
    const isMissing = place.empty === undefined && place.isRequired;
    judge(box, place, isEmpty ? isMissing && "needs a value" : !isSound && fault);
    if (box.validity.badInput) judge(box, place, "is not a whole date");
    fill(unseen, hasHidden(typed) && literal(typed));
    if (typed === text && place.value !== undefined && !isLost) place.set(place.value);
    else place.set(isEmpty ? place.empty : isSound && type !== "string" ? JSON.rawJSON(typed) : typed);
  }

  judge(box, place, place.value === undefined && place.isRequired && "needs a value");
  if (type !== "string" && typeof place.value === "string") judge(box, place, fault); // mistyped, then drawn again
  if (isLost) judge(box, place, "is not kept, so type it again");
  return labelled(place, box, unseen);
}

function anything(place) {
  const text = place.value === undefined ? "" : editable(place.value);
  const box = h("textarea.code", { oninput, rows: 1, spellcheck: "false" }, text);

  function oninput() {
    try {
      const value = box.value.trim() || place.isRequired ? parse(box.value) : undefined;
      judge(box, place, false);
      place.set(value);
    } catch {
      judge(box, place, "is not JSON. Put text in double quotes");
      place.set(place.value);
    }
  }

  judge(box, place, place.value === undefined && place.isRequired && "needs a value");
  return labelled({ ...place, hint: `${place.hint ?? ""} As JSON.` }, box);
}

/** A fault is only marked once the form is read, and not while someone is halfway through typing. */
function judge(box, { label }, fault) {
  if (fault) return void (box.dataset.fault = `${label} ${fault}.`);
  delete box.dataset.fault;
  box.ariaInvalid = null;
}

function labelled({ label, hint }, box, ...below) {
  box.id = `field-${++ids}`;
  if (hint) box.setAttribute("aria-describedby", `${box.id}-hint`);
  const explained = hint && h("span.hint", { id: `${box.id}-hint` }, hint);
  const isLong = box.matches(".code") || box.value.length > SHORT;
  return h(isLong ? "div.field.long" : "div.field", h("label", { for: box.id }, label), box, explained, below);
}

function group({ label, hint, isTop }, ...children) {
  if (isTop) return children;
  return h("fieldset", h("legend", label), hint && h("p.hint", hint), h("div.fields", children));
}

function textOf(value) {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}
