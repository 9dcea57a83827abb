// The customer's side, for trying an agent out. It uses only the customer's routes.

import { follow, get, path, stream } from "./api.js";
import { confirmCard, questionCard } from "./asking.js";
import { fill, h, redraw } from "./dom.js";
import { button } from "./forms.js";
import { bubble, composer, transcript } from "./messages.js";
import { steadyList } from "./steady.js";
import { argumentList, literal, prose, valueView } from "./text.js";

const [KEY, OUTBOX] = ["agentloop.chat", "agentloop.outbox"];
const SPEAKERS = { user: "You", assistant: "Agent", staff: "Staff" };
const WORKING = "Working on it…";
const ENDINGS = { pending: WORKING, failed: "This did not succeed." };
const UNANSWERED = ["", "restarting", "busy"]; // the codes of errors that leave it open what became of a request
const [RETRY_MS, STORED_MS] = [1000, 500];

export function chat({ owner, tips }, onChange) {
  const node = h("aside.chat", { "aria-label": "Customer chat" });
  let life;

  function begin(known) {
    life?.abort();
    life = new AbortController();
    if (!known) for (const each of [KEY, OUTBOX]) sessionStorage.removeItem(each);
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
  const offers = h("div.tips", { hidden: Boolean(known) }, tips.map((tip) => button(tip, () => suggest(tip))));
  const said = transcript(({ role }) => SPEAKERS[role], sent, draft, offers);
  const picker = h("input", { type: "file", multiple: true, accept: "image/*,.pdf", "aria-label": "Attach files" });
  const writer = composer("Message", send, { extra: picker });
  const ask = steadyList(questions, { build: (make) => make() });
  // Messages that the service has not been seen to have, by id. They outlive a reload, which sends them again.
  const outbox = new Map(known ? JSON.parse(sessionStorage.getItem(OUTBOX)) : []);
  // The line under the chat: what this page's own request says, or else what the conversation's stream does.
  const news = { own: null, progress: null, standing: "" };
  const calls = new Map(); // the nodes of shown calls, by id
  const hadUnsent = outbox.size > 0;
  let [isListening, hasArrived] = [false, false];

  function tell(changes) {
    const { own, progress, standing } = Object.assign(news, changes);
    const words = own ?? progress ?? standing;
    redraw(status, words, () => words && prose(words));
  }

  function suggest(tip) {
    writer.box.value = tip;
    writer.node.querySelector("button[type=submit]").click();
    writer.box.focus();
  }

  function showOutbox() {
    if (signal.aborted) return;
    sessionStorage.setItem(KEY, id);
    sessionStorage.setItem(OUTBOX, JSON.stringify([...outbox]));
    const bubbles = [...outbox.values()].map(({ text }) => bubble({ role: "user", text }, SPEAKERS.user));
    said.change(() => fill(sent, bubbles));
  }

  /** Each message has an id of its own, which every try at sending it bears. */
  async function send(text, key = crypto.randomUUID(), files = [...picker.files]) {
    const form = new FormData();
    for (const each of files) form.append("files", each);
    form.append("text", text);
    [picker.value, offers.hidden] = ["", true];
    outbox.set(key, { text, hasFiles: files.length > 0 });
    showOutbox();
    try {
      await carry("messages", files.length ? form : { text }, key);
    } catch (problem) {
      if (!outbox.delete(key)) return; // it did arrive, and the conversation's stream says what became of it
      showOutbox();
      const chosen = new DataTransfer();
      for (const each of [...files, ...picker.files]) chosen.items.add(each);
      picker.files = chosen.files;
      throw problem;
    }
  }

  /** A page keeps no files over a reload, so a message that had some is handed back unless it has arrived. */
  async function sendAgain([key, { text, hasFiles }]) {
    try {
      if (!hasFiles) return await send(text, key, []);
      if (!(await get(route)).messages.some((each) => each.id === key)) throw new Error("");
    } catch {
      outbox.delete(key);
      showOutbox();
      writer.box.value = [text, writer.box.value].filter(Boolean).join("\n");
      tell({ own: "Your last message did not arrive. Please send it again." });
    }
  }

  /** Every request here counts once however often it is made, so one that got no answer is simply made again. */
  async function carry(verb, body, key) {
    let text = "";
    const show = (latest) => {
      text = latest;
      said.change(() => fill(draft, text && bubble({ role: "assistant", text }, SPEAKERS.assistant)));
    };
    const handlers = {
      working: () => {
        tell({ own: WORKING });
        setTimeout(listen, STORED_MS);
      },
      progress: (report) => tell({ own: report.text }),
      text_delta: (delta) => {
        tell({ own: WORKING });
        show(text + delta.text);
      },
      discard: () => show(""),
    };
    while (!signal.aborted && (!key || outbox.has(key))) {
      try {
        await stream(`${route}/${verb}`, handlers, { body, headers: key && { "idempotency-key": key }, signal });
        hasArrived = true;
        return listen();
      } catch (problem) {
        if (!UNANSWERED.includes(problem.code) || ![0, 502, 503, 504].includes(problem.status)) throw problem;
        show("");
        tell({ own: "The connection was lost. Trying again…" });
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      } finally {
        tell({ own: null });
        show("");
      }
    }
  }

  /** There is nothing to follow until the first message has been stored. */
  function listen() {
    if (isListening || signal.aborted) return;
    isListening = true;
    const progress = ({ text }) => tell({ progress: text });
    follow(`${route}/events`, { message, call, standing, progress, trouble }, signal);
  }

  function message(each) {
    if (said.add([each], route) && each.role === "assistant") fill(draft);
    if (outbox.delete(each.id)) showOutbox();
  }

  /** It goes under the message that it followed. */
  function call({ id, name, arguments: values, status, result }) {
    if (!calls.has(id)) calls.set(id, said.node.querySelector("ol").lastChild.appendChild(h("div.message.shown")));
    const body = h("div.bubble", argumentList(values), h("div", ENDINGS[status] ?? valueView(result)));
    said.change(() => fill(calls.get(id), h("div.byline", literal(name)), body));
  }

  function trouble({ status, message }) {
    if (status !== 404) return tell({ standing: message, progress: null });
    isListening = false;
    if (!link.hidden || (known && !hadUnsent)) return onLost(); // it has been deleted
    if (hasArrived) listen(); // the stream was asked for just too soon
    hasArrived = false;
  }

  function standing({ state, approvals, waits, notice }) {
    const cards = new Map([
      ...approvals.map((each) => [each.id, () => confirmCard(each, carry)]),
      ...waits.map((each) => [each.call, () => questionCard(each, carry)]),
    ]);
    link.hidden = false;
    said.change(() => ask(cards));
    tell({ standing: state === "working" ? WORKING : notice, progress: null });
    onChange();
  }

  if (known) listen();
  [...outbox].forEach(sendAgain);
  return [said.node, questions, status, writer.node];
}
