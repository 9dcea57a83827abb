// What a case expects from outside, and what has come that the agent has yet to see. Staff have nothing to decide here.

import { card, facts } from "./card.js";
import { h } from "./dom.js";
import { argumentList, literal, prose } from "./text.js";
import { clock } from "./words.js";

export function waitCard(wait) {
  const expiry = h("span.quiet", "Expires ", clock(wait.expires));
  return card(
    wait.ask_owner ? "Waiting for the customer to answer" : "Waiting for a result from outside",
    "plain",
    h("div.call", h("div.line", h("code", literal(wait.name)), expiry), argumentList(wait.arguments)),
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
