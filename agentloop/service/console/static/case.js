// One conversation, kept up to date by its stream.

import { follow, path, post } from "./api.js";
import { budget } from "./budget.js";
import { decisions } from "./decisions.js";
import { diagram } from "./diagram.js";
import { fill, h } from "./dom.js";
import { heading } from "./heading.js";
import { composer, transcript } from "./messages.js";
import { literal, prose } from "./text.js";
import { timeline } from "./timeline.js";

const drafts = new Map(); // unsent replies, by conversation

/** It lives until `signal` aborts. `onChange` is told when the inbox may have changed too. */
export function casePage(conversation, { me, machine, signal, onChange }) {
  const [top, meters, states, moments] = [heading(conversation, me), budget(), diagram(machine), timeline()];
  const cards = decisions(me, moments.node);
  const said = transcript(speaker);
  const reply = composer("Reply to the customer", (text) => post(path`cases/${conversation}/reply`, { text }));
  const trouble = h("div.error.trouble", { role: "alert" });
  const panel = (title, part) => h("section.panel", h("h2", title), part.node);
  const record = h("div.record", panel("Budget", meters), panel("Path", states), panel("Timeline", moments));
  const talk = h("section.talk", { "aria-label": "Conversation" }, said.node, reply.node);
  const body = h("div.columns", { hidden: true }, talk, h("div.work.scroll", cards.node, record));
  let standing;

  function update(run) {
    fill(trouble);
    body.hidden = false;
    run.messages.forEach(said.add);
    for (const part of [top, cards, meters, states, moments]) part.update(run);
    const before = standing;
    standing = `${run.cursor} ${run.claimed_by} ${run.unknown.length}`;
    if (before && before !== standing) onChange();
  }

  function report({ message }) {
    const words = body.hidden ? message : `Not up to date. ${message}`;
    if (trouble.textContent !== words) fill(trouble, prose(words));
  }

  reply.box.value = drafts.get(conversation) ?? "";
  signal.addEventListener("abort", () => drafts.set(conversation, reply.box.value));
  follow(path`cases/${conversation}/events`, { case: update, trouble: report }, signal);
  return { node: h("article.case", top.node, trouble, body), title: top.title };
}

function speaker({ role, by }) {
  return role === "staff" ? ["Staff", by && [" · ", literal(by)]] : { user: "Customer", assistant: "Agent" }[role];
}
