// What a JSON Schema says about one value. `root` is the whole schema, which has the definitions.

import { isObject } from "./text.js";

/** With its reference followed. What is said beside a reference wins. */
export function resolved(schema, root) {
  if (!isObject(schema)) return {};
  const { $ref, allOf, ...own } = schema;
  if ($ref)
    return {
      ...resolved(
        $ref
          .split("/")
          .slice(1)
          .reduce((part, key) => part?.[key], root),
        root,
      ),
      ...own,
    };
  return allOf?.length === 1 ? { ...resolved(allOf[0], root), ...own } : own;
}

/** The kinds of value that it allows: one, unless it is a union. */
export function kindsOf(schema, root) {
  const whole = resolved(schema, root);
  const branches = whole.properties ? null : (whole.anyOf ?? whole.oneOf);
  if (branches) return branches.flatMap((each) => kindsOf(each, root));
  return Array.isArray(whole.type) ? whole.type.map((type) => ({ ...whole, type })) : [whole];
}

/** The only values that it allows, if they can be listed. */
export function choicesOf(kind) {
  return "const" in kind ? [kind.const] : (kind.enum ?? (kind.type === "boolean" ? [true, false] : null));
}

export function fits(kind, value, root) {
  if (choicesOf(kind)) return choicesOf(kind).some((each) => same(each, value));
  if (kind.type === "integer") return /^-?\d+$/.test(JSON.stringify(value));
  if (kind.type !== typeOf(value)) return false;
  if (!kind.properties) return true;
  const isAsTagged = ([key, member]) => !("const" in member) || fits(member, value[key], root);
  return Object.entries(kind.properties).every(isAsTagged) && (kind.required ?? []).every((key) => key in value);
}

/** What a field is if it is left out, where the schema says. A secret's default is only asterisks there. */
export function defaultOf(schema, root) {
  const usual = resolved(schema, root).default;
  return usual !== null && kindsOf(schema, root).some((kind) => kind.writeOnly) ? undefined : usual;
}

/** Where a value that is being added starts from. It is undefined for what a person has to fill in. */
export function blank(schema, root) {
  const [usual, kinds] = [defaultOf(schema, root), kindsOf(schema, root)];
  if (usual !== undefined) return usual;
  if (kinds.some((each) => each.type === "null")) return null;
  const [kind] = kinds;
  if (choicesOf(kind)?.length === 1) return choicesOf(kind)[0];
  if (kind.type === "array") return (kind.prefixItems ?? []).map((each) => blank(each, root));
  if (kind.type !== "object") return undefined;
  return Object.fromEntries((kind.required ?? []).map((key) => [key, blank(kind.properties?.[key], root)]));
}

export function typeOf(value) {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : JSON.isRawJSON(value) ? "number" : typeof value;
}

export function same(one, other) {
  return JSON.stringify(one) === JSON.stringify(other);
}
