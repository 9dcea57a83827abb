// Which cards a case calls for. A card's key names what it is about, so one is replaced, and never made into another.

import { approvalCard } from "./approval.js";
import { card } from "./card.js";
import { fill, h } from "./dom.js";
import { mark } from "./forms.js";
import { briefingCard, resolveCard, resumeCard } from "./handoff.js";
import { settleCard } from "./settle.js";
import { steadyList } from "./steady.js";
import { prose } from "./text.js";
import { deed } from "./timeline.js";
import { messageCard, unanswered } from "./unread.js";
import { eventCard, queuedCard, unmetCard, waitCard } from "./waits.js";

const MOST_EVENTS = 10; // the timeline has them all
const MOST_MESSAGES = 3; // and so has the transcript
const SETTLE_MS = 400; // a click that comes sooner was meant for what was there before

export function decisions(me) {
  const node = h("div.decisions", { tabindex: -1, onkeydown });
  const show = steadyList(node, { build, update: (each) => each.follow?.(run), onMove: () => settle(node.children) });
  const endings = new WeakMap(); // for each card, how to find what closed it
  let timer, run;

  function build({ make, endsAt }) {
    const [made, from] = [make(), run.timeline.length];
    if (endsAt) endings.set(made, () => run.timeline.slice(from).find(endsAt));
    return made;
  }

  function settle(moved) {
    clearTimeout(timer);
    for (const each of moved) mark(each, "settling", true);
    timer = setTimeout(() => [...node.children].forEach((each) => mark(each, "settling", false)), SETTLE_MS);
  }

  /** It is the journal that says who closed a card, and not the answer to a request, which can be lost. */
  function update(latest) {
    run = latest;
    for (const each of node.children) {
      const ending = endings.get(each)?.();
      if (ending) fill(each.querySelector(".closed > span"), deed(ending));
      if (ending?.by === me.id) each.classList.add("spent");
    }
    show(new Map([...cards(run, me)].map(([key, make, endsAt]) => [key, { make, endsAt }])));
  }

  // The card that is being worked in grows and shrinks, which moves the buttons of the others.
  new ResizeObserver(() => settle(node.querySelectorAll(".card:not(:focus-within)"))).observe(node);
  return { node, update };
}

/** Enter in a field would press the form's button, which here moves money. */
function onkeydown(event) {
  if (event.key === "Enter" && event.target.matches("input, select")) event.preventDefault();
}

/** Each has a key, a function that makes it and, if someone can close it, a test for the moment at which they did. */
function* cards(run, me) {
  const stop = run.handoff ?? `${run.run} ${run.since}`;
  const notice = (title, tone, words) => [`${title} ${stop}`, () => card(title, tone, prose(words))];
  const goesOn = ({ kind }) => ["resumed", "answered", "stopped"].includes(kind);
  const resume = [`resume ${stop}`, () => resumeCard(run), goesOn];
  const calls = run.allCalls.slice(run.earlier_calls.length);
  const news = ["awaiting_approval", "handed_off"].includes(run.state) ? unanswered(run) : [];

  for (const each of news.slice(-MOST_MESSAGES)) yield [`message ${each.number}`, () => messageCard(each)];
  for (const call of calls) {
    const asked = (run.approvals ?? []).filter((each) => each.call_id === call.id);
    for (const each of asked) {
      const decides = (moment) => moment.approval === each.id;
      yield [`${each.id} ${each.approved_by.length}`, () => approvalCard(each, run, me), decides];
    }
    const isQueued = call.status === "pending" && call.approvers.length && !call.idempotency_key;
    if (isQueued && run.approvals && !asked.length) yield [`queued ${call.id}`, () => queuedCard(call)];
    if (call.isUnmet) yield [`unmet ${call.id}`, () => unmetCard(call)];
  }
  for (const call of run.unknown) {
    const settles = (moment) => moment.call === call.id && moment.kind === "finished";
    yield [`settle ${call.id} ${stop}`, () => settleCard(run, call), settles];
  }
  if (run.state === "handed_off") {
    yield [`briefing ${stop} ${run.allCalls.map((call) => call.status)}`, () => briefingCard(run)];
    if (!run.unknown.length) yield* [resume, [`resolve ${stop}`, () => resolveCard(run, me), goesOn]];
  } else if (run.state === "failed") {
    const isFinal = ["cancelled", "superseded"].includes(run.reason);
    yield notice("The run has ended", isFinal ? "plain" : "bad", run.message);
    if (!isFinal) yield resume;
  } else if (run.abandoned) {
    yield* [notice("Nothing is working on this run", "bad", "Its worker stopped before it had finished."), resume];
  }
  for (const wait of run.waits) yield [`wait ${wait.call}`, () => waitCard(wait)];
  for (const each of run.events.slice(0, MOST_EVENTS)) yield [`event ${each.id} ${each.due}`, () => eventCard(each)];
  const more = run.events.length - MOST_EVENTS;
  if (more > 0) yield notice(`${more} more held`, "plain", "The timeline lists every event.");
}
