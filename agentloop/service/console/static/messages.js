// A transcript, and the box to add to it. The console and the customer's chat share both.

import { fileLink, path } from "./api.js";
import { h } from "./dom.js";
import { action, mark, submit } from "./forms.js";
import { literal, prose, valueView } from "./text.js";
import { clock } from "./words.js";

const NEAR_END = 40; // pixels

/** `speaker(message)` names who spoke. `tail` nodes stay below the messages. */
export function transcript(speaker, ...tail) {
  const list = h("ol");
  const node = h("div.transcript.scroll", { role: "log", "aria-label": "Messages", tabindex: 0 }, list, tail);

  /** Follows the end, unless the reader has scrolled away from it. */
  function change(work) {
    const isAtEnd = node.scrollHeight - node.scrollTop - node.clientHeight < NEAR_END;
    work();
    if (isAtEnd) node.scrollTop = node.scrollHeight;
  }

  /** Says whether any was new: a stream that reconnects sends them all again. Together they cost one layout. */
  function add(messages, route) {
    const shown = list.children.length;
    const fresh = messages.filter(({ number }) => number > shown);
    const append = (each) => list.append(h("li", bubble({ ...each, route }, speaker(each))));
    if (fresh.length) change(() => fresh.forEach(append));
    return fresh.length > 0;
  }

  return { node, add, change };
}

/** `route` is the conversation's, under which its files are. */
export function bubble({ role, text, output, at, files = [], route }, speaker) {
  const link = ({ id, name }) => h("a.file", fileLink(route + path`/files/${id}`, name), literal(name || "A file"));
  const body = [text === null ? valueView(output) : prose(text), route && files.map(link)];
  return h(`div.message.${role}`, h("div.byline", h("span.clip", speaker), at && clock(at)), h("div.bubble", body));
}

/** The box is emptied at once, and gets its text back if `send(text)` throws. `extra` goes beside the button. */
export function composer(label, send, { extra } = {}) {
  const box = h("textarea", { name: "text", rows: 2, required: true, "aria-label": label, placeholder: `${label}…` });
  const hint = h("span.quiet", "Ctrl+Enter sends");
  const form = action(deliver, box, h("div.line", extra ?? hint, submit("Send", "primary")));
  form.classList.add("composer");

  async function deliver() {
    const text = box.value;
    if (!text.trim()) throw new Error("Write a message first.");
    box.value = "";
    mark(form, "sending", false); // the next message need not wait for this one's answer
    try {
      await send(text);
    } catch (problem) {
      box.value = [text, box.value].filter(Boolean).join("\n");
      throw problem;
    }
  }

  return { node: form, box };
}
