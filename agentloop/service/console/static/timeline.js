// What was done, in order. It only grows, so a call that has been opened stays open.

import { facts } from "./card.js";
import { h, redraw } from "./dom.js";
import { argumentList, json, literal, prose } from "./text.js";
import { clock, sentence, statusBadge } from "./words.js";

const LABELS = {
  started: "Run began",
  approval_asked: "Approval asked for",
  endorsed: "One approval given",
  tainted: "Text from outsiders came in",
  intended: "Write started",
  note: "Note to the model",
  interrupted: "The caller left",
  scheduled: "Event for later",
  event: "Event",
  progressed: "Progress",
};

export function timeline() {
  const node = h("ol.timeline");
  const rows = new Map();
  let seen = 0;

  function update(run) {
    const calls = new Map([...run.earlier_calls, ...run.calls].map((call) => [call.id, call]));
    for (const moment of run.timeline.slice(seen)) {
      if (moment.kind === "requested") {
        rows.set(moment.call, h("details", h("summary"), h("div.body")));
        node.append(h("li.called", clock(moment.at, "medium"), rows.get(moment.call)));
      } else if (moment.kind !== "finished" || moment.by) {
        node.append(h(`li.${moment.kind}`, clock(moment.at, "medium"), h("div", account(moment))));
      }
    }
    seen = run.timeline.length;
    for (const [id, { firstChild: summary, lastChild: body }] of rows) {
      const call = calls.get(id);
      redraw(summary, call, () => signature(call));
      // An open call's result waits for the pointer to leave the calls below it, which it would push down.
      const show = () => redraw(body, call, () => particulars(call));
      const mustWait = body.parentNode.open && body.closest("li").matches(":has(~ li summary:hover)");
      if (mustWait) node.addEventListener("pointerout", show, { once: true });
      else show();
    }
  }

  return { node, update };
}

function account({ kind, by, detail, name }) {
  const from = by && [" from ", literal(by)];
  if (kind === "transferred") return ["Transferred to ", literal(detail)];
  if (kind === "completed") return [detail === "ok" ? "Result" : "Error", from, h("span.quiet", " · ", literal(name))];
  if (kind === "event" || kind === "scheduled") return [LABELS[kind], from, h("div.quiet", prose(detail))];
  const isVerdict = kind === "decided" || (kind === "claimed" && detail);
  const label = isVerdict ? sentence(detail) : kind === "finished" ? "Settled" : (LABELS[kind] ?? sentence(kind));
  const about = isVerdict ? name : detail || name;
  return [label, by && [" by ", literal(by)], about && h("span.quiet", " · ", literal(about))];
}

function signature(call) {
  const inside = JSON.stringify(call.arguments).slice(0, 120);
  return [h("code.clip", literal(call.name), " ", h("span.quiet", literal(inside))), statusBadge(call.status)];
}

function particulars({ arguments: values, result, idempotency_key: key }) {
  return facts([
    ["Arguments", argumentList(values)],
    ["Result", result !== null && json(result)],
    ["Idempotency key", key && h("code.whole", literal(key))],
  ]);
}
