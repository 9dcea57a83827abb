// What the customer is asked in the chat. `carry(route, body)` sends their answer.

import { path } from "./api.js";
import { card } from "./card.js";
import { h } from "./dom.js";
import { schemaForm } from "./fields.js";
import { action, submit } from "./forms.js";
import { argumentList, literal, prose } from "./text.js";

export function confirmCard(approval, carry) {
  const decide = (_, { value }) => carry(path`approvals/${approval.id}/${value}`, {});
  const yes = submit("Yes, go ahead", "primary", { value: "approve" });
  const choices = [yes, submit("No", "plain", { value: "deny" })];
  return card("Please confirm", "wait", h("p", literal(approval.summary)), action(decide, h("div.buttons", choices)));
}

export function questionCard(wait, carry) {
  const schema = Object.keys(wait.schema).length ? wait.schema : { type: "string" };
  const form = schemaForm(schema, undefined, { label: "Your answer" });
  const answer = () => carry(path`calls/${wait.call}/complete`, { result: form.read() });
  const [words, ...more] = Object.values(wait.arguments);
  const asked = typeof words === "string" && !more.length ? prose(words) : argumentList(wait.arguments);
  const buttons = h("div.buttons", submit("Answer", "primary"));
  return card("A question for you", "wait", asked, action(answer, form.node, buttons));
}
