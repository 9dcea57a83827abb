// What the customer is asked in the chat. `carry(route, body)` sends their answer.

import { path } from "./api.js";
import { card } from "./card.js";
import { h } from "./dom.js";
import { action, field, readJson, submit } from "./forms.js";
import { argumentList, literal } from "./text.js";

export function confirmCard(approval, carry) {
  const decide = (_, { value }) => carry(path`approvals/${approval.id}/${value}`, {});
  const yes = submit("Yes, go ahead", "primary", { value: "approve" });
  const choices = [yes, submit("No", "plain", { value: "deny" })];
  return card("Please confirm", "wait", h("p", literal(approval.summary)), action(decide, h("div.buttons", choices)));
}

/** The page can't know what type the tool wants, so an answer is text unless it is marked as JSON. */
export function questionCard(wait, carry) {
  const box = h("input", { name: "answer", required: true, autocomplete: "off" });
  const asJson = h("input", { type: "checkbox" });
  const answer = () => carry(path`calls/${wait.call}/complete`, { result: asJson.checked ? readJson(box) : box.value });
  const controls = h("div.line", h("label.check.quiet", asJson, "As JSON"), submit("Answer", "primary"));
  return card(
    "A question for you",
    "wait",
    h("div.call", h("code", literal(wait.name)), argumentList(wait.arguments)),
    action(answer, field("Your answer", box), controls),
  );
}
