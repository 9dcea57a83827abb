// A write that may or may not have taken effect.

import { path } from "./api.js";
import { callBox } from "./calls.js";
import { card, facts } from "./card.js";
import { h } from "./dom.js";
import { action, confirm, field, submit } from "./forms.js";
import { act, keeping } from "./session.js";
import { literal } from "./text.js";

const VERDICTS = {
  yes: ["Record that it took effect?", "The agent will take it as done, and may tell the customer so."],
  no: ["Record that it did not take effect?", "The agent may try again. If you are wrong, it could happen twice."],
};

export function settleCard(run, call) {
  const result = keeping(h("textarea", { rows: 1 }), run.conversation, call.id, "result");

  function ask(_, pressed) {
    const [title, words] = VERDICTS[pressed.value];
    const verdict =
      pressed.value === "yes" ? { happened: true, result: result.value.trim() || null } : { happened: false };
    const send = () => act(path`cases/${run.conversation}/calls/${call.id}/settle`, verdict);
    return confirm(pressed, { title, words: `${words} This can't be taken back.`, label: "Record it", send });
  }

  return card(
    "Did this write take effect?",
    "bad",
    h("p", "It gave no clean answer. Look it up in the backend. Your verdict is recorded, and runs nothing."),
    callBox(call),
    facts([["Idempotency key", h("code.whole", literal(call.idempotency_key))]]),
    action(
      ask,
      field("Result", result, "optional, such as a reference, if it took effect"),
      h(
        "div.buttons",
        submit("It took effect…", "plain", { value: "yes" }),
        submit("It did not…", "plain", { value: "no" }),
      ),
    ),
  );
}
