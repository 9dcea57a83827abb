// A write that may or may not have taken effect.

import { path, post } from "./api.js";
import { card, facts } from "./card.js";
import { h } from "./dom.js";
import { action, field, jsonField, readJson, submit } from "./forms.js";
import { argumentList, literal } from "./text.js";

export function settleCard(run, call) {
  function settle({ result }, { value }) {
    const verdict = value === "yes" ? { happened: true, result: readJson(result) } : { happened: false };
    return post(path`cases/${run.conversation}/calls/${call.id}/settle`, verdict);
  }

  return card(
    "Did this write take effect?",
    "bad",
    h("p", "It gave no clean answer. Look it up in the backend. Your verdict is recorded, and runs nothing."),
    h("div.call", h("div.line", h("code", literal(call.name))), argumentList(call.arguments)),
    facts([["Idempotency key", h("code.whole", literal(call.idempotency_key))]]),
    action(
      settle,
      field("Result", jsonField("result"), "optional, as JSON, if it took effect"),
      h("div.buttons", submit("It took effect", "plain", { value: "yes" }), submit("It did not")),
    ),
  );
}
