// Staff's box for answering the customer. A reply whose answer was lost is looked for in the case, and is stored once.

import { path } from "./api.js";
import { fill } from "./dom.js";
import { composer } from "./messages.js";
import { act, keeping, kept } from "./session.js";

export function replyBox(conversation, me) {
  const { node, box } = composer("Reply to the customer", send);
  const [unsent, unsure] = [kept(conversation, "reply"), kept(conversation, "unsure")];
  let messages = [];

  const isStored = ({ text, after }) => messages.slice(after).some((each) => each.by === me.id && each.text === text);

  async function send(text) {
    const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const attempt = unsure.get()?.text === text ? unsure.get() : { id, text, after: messages.length };
    unsure.set(attempt);
    try {
      await act(path`cases/${conversation}/reply`, { text, message_id: attempt.id });
    } catch (problem) {
      if (!isStored(attempt)) throw problem;
    }
    forget(attempt);
  }

  function forget({ id, text }) {
    if (unsure.get()?.id === id) unsure.set(undefined);
    if (unsent.get() === text) unsent.set(undefined);
  }

  function update(run) {
    messages = run.messages;
    const attempt = unsure.get();
    if (!attempt || !isStored(attempt)) return;
    const hasFailed = node.querySelector(".error:not(:empty)") || unsent.get() === attempt.text;
    if (hasFailed && box.value === attempt.text) box.value = "";
    fill(node.querySelector(".error"));
    forget(attempt);
  }

  keeping(box, conversation, "reply");
  return { node, update };
}
