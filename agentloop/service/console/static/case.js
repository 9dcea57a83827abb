// One conversation, kept up to date by its stream.

import { follow, path } from "./api.js";
import { budget } from "./budget.js";
import { callsOf } from "./calls.js";
import { decisions } from "./decisions.js";
import { diagram } from "./diagram.js";
import { fill, h } from "./dom.js";
import { heading } from "./heading.js";
import { transcript } from "./messages.js";
import { replyBox } from "./reply.js";
import { literal, prose } from "./text.js";
import { timeline } from "./timeline.js";

/** It lives until `signal` aborts. `onChange` is told when the inbox may have changed too. */
export function casePage(conversation, { me, machine, signal, onChange }) {
  const route = path`cases/${conversation}`;
  const [top, meters, states, moments] = [heading(conversation, me), budget(), diagram(machine), timeline()];
  const [cards, said, reply] = [decisions(me), transcript(speaker), replyBox(conversation, me)];
  const trouble = h("div.error.trouble", { role: "alert" });
  const panel = (title, part) => h("section.panel", h("h2", title), part.node);
  const record = h("div.record", panel("Timeline", moments), panel("Budget", meters), panel("Path", states));
  const talk = h("section.talk", { "aria-label": "Conversation" }, said.node, reply.node);
  const work = h("section.work.scroll", { "aria-label": "Decisions and record", tabindex: 0 }, cards.node, record);
  const body = h("div.columns", { hidden: true }, work, talk);
  const node = h("article.case", top.node, trouble, body);
  let standing;

  function update(data) {
    const run = { ...data, allCalls: callsOf(data) };
    fill(trouble);
    body.hidden = false;
    said.add(run.messages, route);
    for (const part of [top, cards, meters, states, moments, reply]) part.update(run);
    const before = standing;
    standing = `${run.cursor} ${run.claimed_by} ${run.unknown.length} ${run.messages.length}`;
    if (before && before !== standing) onChange();
  }

  function report({ message, code }) {
    if (code === "not_found") return remove();
    const words = body.hidden ? message : `Not up to date. ${message}`;
    if (trouble.textContent !== words) fill(trouble, prose(words));
  }

  function remove() {
    if (!node.contains(body)) return;
    const words = body.hidden ? "There is no such case. It may have been deleted." : "This case has been deleted.";
    fill(node, h("div.notice", { role: "alert" }, top.title, prose(words), h("a.back", { href: "#/" }, "‹ Inbox")));
    onChange();
  }

  follow(`${route}/events`, { case: update, trouble: report }, signal);
  return { node, title: top.title };
}

function speaker({ role, by }) {
  return role === "staff" ? ["Staff", by && [" · ", literal(by)]] : { user: "Customer", assistant: "Agent" }[role];
}
