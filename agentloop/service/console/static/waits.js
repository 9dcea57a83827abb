// What a case still expects, and what did not go as it was decided. Staff have nothing to decide on these cards.

import { callBox } from "./calls.js";
import { card, facts } from "./card.js";
import { h } from "./dom.js";
import { literal, names, prose } from "./text.js";
import { clock } from "./words.js";

export function waitCard(wait) {
  return card(
    wait.ask_owner ? "Waiting for the customer to answer" : "Waiting for a result from outside",
    "plain",
    callBox(wait, h("span.quiet", "Expires ", clock(wait.expires))),
    facts([["Call", h("code.whole", literal(wait.call))]]),
  );
}

export function eventCard({ text, source, due }) {
  return card(
    due ? "An event for later" : "An event that the agent has not seen yet",
    "plain",
    facts([
      ["From", literal(source)],
      ["Due", due && clock(due)],
      ["Text", prose(text)],
    ]),
  );
}

export function queuedCard(call) {
  const words = ". It has not run yet, and is skipped if a write before it is denied or fails.";
  return card(
    "Approved, and waiting its turn",
    "plain",
    h("p", "Approved by ", names(call.approvers), words),
    callBox(call),
  );
}

export function unmetCard(call) {
  return card(
    call.idempotency_key ? "An approved write failed" : "An approved write did not run",
    "bad",
    h("div.lead", prose(call.result.error ?? call.result.hint ?? "It had no effect.")),
    callBox(call),
    facts([["Approved by", names(call.approvers)]]),
  );
}
