// What was done, in order. It only grows, so a call that has been opened stays open.

import { LIMITS } from "./budget.js";
import { changeList } from "./calls.js";
import { facts } from "./card.js";
import { h, redraw } from "./dom.js";
import { argumentList, leaves, literal, prose, valueView } from "./text.js";
import { badge, clock, plainly, sentence } from "./words.js";

const LABELS = {
  started: "Run began",
  approval_asked: "Approval asked for",
  endorsed: "One approval given",
  tainted: "Text from outsiders came in",
  intended: "Write started",
  finished: "Settled",
  claimed: "Taken",
  note: "Note to the agent",
  interrupted: "The caller left",
  scheduled: "Event for later",
  progressed: "Progress",
};

export function timeline() {
  const node = h("ol.timeline");
  const [rows, asked] = [new Map(), new Map()]; // the second has the model's own arguments, where they were edited
  let [seen, limits] = [0, null];

  function update(run) {
    for (const moment of run.timeline.slice(seen)) {
      if ("before" in moment && !asked.has(moment.call)) asked.set(moment.call, moment.before);
      if (moment.kind === "requested") {
        rows.set(moment.call, h("details", h("summary"), h("div.body")));
        node.append(h("li.called", clock(moment.at, "medium"), rows.get(moment.call)));
      } else if (moment.kind !== "finished" || moment.by) {
        node.append(h(`li.${moment.kind}`, clock(moment.at, "medium"), h("div", account(moment, limits))));
      }
      limits = moment.limits ?? limits;
    }
    seen = run.timeline.length;
    for (const call of run.allCalls.filter(({ id }) => rows.has(id))) {
      const [{ firstChild: summary, lastChild: body }, original] = [rows.get(call.id), asked.get(call.id)];
      redraw(summary, call, () => signature(call, original));
      // An open call's result waits for the pointer to leave the calls below it, which it would push down.
      const show = () => redraw(body, call, () => particulars(call, original));
      const mustWait = body.parentNode.open && body.closest("li").matches(":has(~ li summary:hover)");
      if (mustWait) node.addEventListener("pointerout", show, { once: true });
      else show();
    }
  }

  return { node, update };
}

/** Who did what, such as "Denied by kim". */
export function deed(moment) {
  const { kind, by, detail } = moment;
  let label = LABELS[kind] ?? sentence(kind);
  if (kind === "decided" || (kind === "claimed" && detail)) label = sentence(detail);
  if (detail === "approved" && "after" in moment) label = "Edited and approved";
  if (kind === "answered" && by) label = "Resolved";
  return [label, by && [" by ", literal(by)]];
}

function account(moment, limits) {
  const { kind, by, detail, name } = moment;
  const from = by && [" from ", literal(by)];
  const aside = (words) => words && h("span.quiet", " · ", literal(words));
  if (kind === "transferred") return ["Transferred to ", literal(detail)];
  if (kind === "completed") return [detail === "ok" ? "Result" : "Error", from, aside(name)];
  if (kind === "event" || kind === "scheduled") return [LABELS[kind] ?? "Event", from, h("div.quiet", prose(detail))];
  if (kind === "finished") return [deed(moment), aside(`${name} ${detail === "ok" ? "took" : "did not take"} effect`)];
  return [
    deed(moment),
    aside(["decided", "claimed"].includes(kind) || detail.startsWith(`${name} {`) ? name : plainly(detail) || name),
    "after" in moment && changeList(moment.before, moment.after),
    facts([
      ["Granted", kind === "resumed" && grants(limits, moment)],
      ["Reason", moment.reason && prose(moment.reason)],
      ["Private note", moment.note && prose(moment.note)],
    ]),
  ];
}

function grants(before, { limits, beyond: [tokens, cost] }) {
  return LIMITS.flatMap(({ name, reason, format }) => {
    const past = { tokens, cost }[name];
    const words = [
      limits[name] !== before[name] && `from ${format(before[name])} to ${format(limits[name])}`,
      past > 0 && `${format(past)} past the allowance`,
    ].filter(Boolean);
    return words.length ? [h("div", `${sentence(reason)}: ${words.join(", and ")}`)] : [];
  });
}

function signature(call, original = call.arguments) {
  const inside = leaves(original).join(" · ").slice(0, 120);
  const edited = original !== call.arguments && badge({ label: "edited", tone: "busy" });
  return [h("code.clip", literal(call.name), " ", h("span.quiet", literal(inside))), edited, badge(call)];
}

function particulars({ arguments: values, result, idempotency_key: key }, original) {
  return facts([
    ["As the agent asked", original && argumentList(original)],
    [original ? "As edited" : "Arguments", argumentList(values)],
    ["Result", result && "data" in result && valueView(result.data)],
    [
      "The agent was told",
      result && (result.error || result.hint) && prose([result.error, result.hint].join(" ").trim()),
    ],
    ["Idempotency key", key && h("code.whole", literal(key))],
  ]);
}
