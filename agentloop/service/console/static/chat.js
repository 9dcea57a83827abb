// The customer's side, for trying an agent out. It uses only the customer's routes.

import { follow, path, stream } from "./api.js";
import { confirmCard, questionCard } from "./asking.js";
import { fill, h, redraw } from "./dom.js";
import { button } from "./forms.js";
import { bubble, composer, transcript } from "./messages.js";
import { steadyList } from "./steady.js";
import { literal, prose } from "./text.js";

const KEY = "agentloop.chat";
const SPEAKERS = { user: "You", assistant: "Agent", staff: "Staff" };
const WAITS = {
  working: "Working on it…",
  awaiting_approval: "Waiting for staff to approve.",
  waiting: "Waiting for a result. You can still write.",
  handed_off: "A member of staff will take it from here.",
  failed: "That ended without an answer.",
};

export function chat({ owner, tips }, onChange) {
  const node = h("aside.chat", { "aria-label": "Customer chat" });
  let life;

  function begin(known) {
    life?.abort();
    life = new AbortController();
    if (!known) sessionStorage.removeItem(KEY);
    const id = known ?? `chat-${crypto.randomUUID().slice(0, 8)}`;
    const link = h("a", { href: path`#/cases/${id}`, hidden: true }, "Open case");
    const title = h("h2.clip", "Chat as ", literal(owner));
    const parts = conversation(id, { tips, known, link, signal: life.signal, onChange, onLost: () => begin() });
    fill(node, h("header", title, link, button("New chat", () => begin())), parts);
  }

  begin(sessionStorage.getItem(KEY));
  return node;
}

function conversation(id, { tips, known, link, signal, onChange, onLost }) {
  const route = path`conversations/${id}`;
  const [sent, draft, questions] = [h("div"), h("div"), h("div.decisions", { tabindex: -1 })];
  const status = h("div.waiting", { role: "status" });
  const offers = h("div.tips", tips.map((tip) => button(tip, () => suggest(tip))));
  const said = transcript(({ role }) => SPEAKERS[role], sent, draft, offers);
  const writer = composer("Message", send);
  const ask = steadyList(questions, { build: (make) => make() });
  let attempt = {};
  // The line under the chat: what this page's own request says, or else what the conversation's stream does.
  const news = { own: null, progress: null, standing: "" };

  function tell(changes) {
    const { own, progress, standing } = Object.assign(news, changes);
    const words = own ?? progress ?? standing;
    redraw(status, words, () => words && prose(words));
  }

  function suggest(tip) {
    writer.box.value = tip;
    writer.node.querySelector("button").click();
    writer.box.focus();
  }

  async function send(text) {
    // The same words after a failure keep their key, so they are never answered twice.
    if (attempt.text !== text) attempt = { text, key: crypto.randomUUID() };
    offers.hidden = true;
    said.change(() => fill(sent, bubble({ role: "user", text }, SPEAKERS.user)));
    await carry("messages", { text }, { "idempotency-key": attempt.key });
    attempt = {};
  }

  async function carry(verb, body, headers) {
    let text = "";
    const show = (latest) => {
      text = latest;
      said.change(() => fill(draft, text && bubble({ role: "assistant", text }, SPEAKERS.assistant)));
    };
    const handlers = {
      working: () => tell({ own: WAITS.working }),
      progress: (report) => tell({ own: report.text }),
      text_delta: (delta) => {
        tell({ own: WAITS.working });
        show(text + delta.text);
      },
      discard: () => show(""),
      outcome: listen,
    };
    try {
      await stream(`${route}/${verb}`, handlers, { body, headers });
    } finally {
      tell({ own: null });
      fill(sent);
      show("");
    }
  }

  /** There is nothing to follow until the first message has been stored. */
  function listen() {
    if (!link.hidden || signal.aborted) return;
    [link.hidden, offers.hidden] = [false, true];
    sessionStorage.setItem(KEY, id);
    const message = (each) => said.add(each) && fill(each.role === "user" ? sent : draft);
    const progress = ({ text }) => tell({ progress: text });
    const trouble = ({ status, message }) => (status === 404 ? onLost() : tell({ standing: message, progress: null }));
    follow(`${route}/events`, { message, standing, progress, trouble }, signal);
  }

  function standing({ state, approvals, waits }) {
    const cards = new Map([
      ...approvals.map((each) => [each.id, () => confirmCard(each, carry)]),
      ...waits.map((each) => [each.call, () => questionCard(each, carry)]),
    ]);
    said.change(() => ask(cards));
    tell({ standing: cards.size ? "" : (WAITS[state] ?? ""), progress: null });
    onChange();
  }

  if (known) listen();
  return [said.node, questions, status, writer.node];
}
