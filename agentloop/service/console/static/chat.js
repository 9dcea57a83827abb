// The customer's side, for trying an agent out. It uses only the customer's routes.

import { follow, path, stream } from "./api.js";
import { card } from "./card.js";
import { fill, h } from "./dom.js";
import { action, button, submit } from "./forms.js";
import { bubble, composer, transcript } from "./messages.js";
import { steadyList } from "./steady.js";
import { literal } from "./text.js";

const KEY = "agentloop.chat";
const SPEAKERS = { user: "You", assistant: "Agent", staff: "Staff" };
const WAITS = {
  working: "Working on it…",
  awaiting_approval: "Waiting for staff to approve.",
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
  const status = h("p.waiting", { role: "status" });
  const offers = h("div.tips", tips.map((tip) => button(tip, () => suggest(tip))));
  const said = transcript(({ role }) => SPEAKERS[role], sent, draft, offers);
  const writer = composer("Message", send);
  const ask = steadyList(questions, { build: question });
  let attempt = {};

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
      working: () => (status.textContent = WAITS.working),
      text_delta: (delta) => show(text + delta.text),
      discard: () => show(""),
      outcome: listen,
    };
    try {
      await stream(`${route}/${verb}`, handlers, { body, headers });
    } finally {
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
    const trouble = (problem) => (problem.status === 404 ? onLost() : (status.textContent = problem.message));
    follow(`${route}/events`, { message, standing, trouble }, signal);
  }

  function standing({ state, approvals }) {
    said.change(() => ask(new Map(approvals.map((each) => [each.id, each]))));
    status.textContent = approvals.length ? "" : (WAITS[state] ?? "");
    onChange();
  }

  function question(approval) {
    const decide = (_, { value }) => carry(path`approvals/${approval.id}/${value}`, {});
    const yes = submit("Yes, go ahead", "primary", { value: "approve" });
    const choices = [yes, submit("No", "plain", { value: "deny" })];
    return card("Please confirm", "wait", h("p", literal(approval.summary)), action(decide, h("div.buttons", choices)));
  }

  if (known) listen();
  return [said.node, questions, status, writer.node];
}
