// What became of a call, and what an edit changed. A bare status would call a request for a person an error.

import { h } from "./dom.js";
import { same } from "./schemas.js";
import { argumentList, isObject, literal, valueView } from "./text.js";
import { badge } from "./words.js";

const STATUSES = {
  ok: ["ok", "good"],
  error: ["error", "bad"],
  denied: ["denied", "bad"],
  unknown: ["unknown", "bad"],
  needs_info: ["needs information", "wait"],
  pending: ["pending", "wait"],
  waiting: ["waiting", "wait"],
};

/** The case's calls, each with a `label` and a `tone`. One that `isUnmet` was approved, and had no effect. */
export function callsOf(run) {
  const results = run.timeline.filter(({ kind }) => ["finished", "completed"].includes(kind));
  const endings = new Map(results.map((moment) => [moment.call, moment]));
  return [...run.earlier_calls, ...run.calls].map((call) => {
    const ending = endings.get(call.id) ?? {};
    const isSettled = ending.kind === "finished" && Boolean(ending.by);
    const approvers = run.approvers[call.id] ?? [];
    const isUnmet = approvers.length > 0 && ["error", "skipped", "needs_info", "repeated"].includes(call.status);
    let [label, tone] = STATUSES[call.status] ?? [call.status, "plain"];
    if (isUnmet) [label, tone] = [call.idempotency_key ? "approved, but failed" : "approved, but not run", "bad"];
    if (isSettled) [label, tone] = call.status === "ok" ? ["took effect", "good"] : ["did not take effect", "plain"];
    if ("handoff" in ending) [label, tone] = ["asked for a person", "person"];
    return { ...call, label, tone, approvers, isUnmet: isUnmet && !isSettled };
  });
}

/** A tool's name above `body`, which is its arguments unless given. */
export function callBox(call, aside, body = argumentList(call.arguments)) {
  return h("div.call", h("div.line", h("code", literal(call.name)), aside), body);
}

/** Calls, counted by tool and result. */
export function tally(calls) {
  const groups = [...Map.groupBy(calls, (call) => `${call.label} ${call.name}`).values()];
  return groups.map(({ 0: call, length }) =>
    h("div.tally", h("code", literal(call.name)), length > 1 && `× ${length}`, badge(call)),
  );
}

export function changeList(before, after) {
  const row = ([steps, old, latest]) => [
    h("dt", literal(steps.join(" › "))),
    h("dd", h("del", valueView(old)), " → ", h("ins", latest === undefined ? h("i", "removed") : valueView(latest))),
  ];
  return h("dl.arguments.changes", [...changes(before, after, [])].map(row));
}

function* changes(before, after, steps) {
  if (same(before, after)) return;
  if (isObject(before) && isObject(after)) {
    const [old, latest] = [before, after].map((each) => new Map(Object.entries(each)));
    for (const key of new Set([...old.keys(), ...latest.keys()]))
      yield* changes(old.get(key), latest.get(key), [...steps, key]);
  } else if (Array.isArray(before) && Array.isArray(after) && before.length === after.length) {
    for (const [index, item] of before.entries()) yield* changes(item, after[index], [...steps, index + 1]);
  } else if (Array.isArray(before) && Array.isArray(after)) {
    // Rows that stay are left out, so that the ones that differ stand out.
    const rest = new Map(after.entries());
    let last = -1;
    for (const [index, item] of before.entries()) {
      const at = after.findIndex((each, place) => place > last && same(each, item));
      if (at < 0) yield [[...steps, index + 1], item, undefined];
      else rest.delete((last = at));
    }
    for (const [index, item] of rest) yield [[...steps, index + 1], undefined, item];
  } else yield [steps, before, after];
}
