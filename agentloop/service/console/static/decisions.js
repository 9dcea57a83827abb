// Which cards a case calls for. A card's key names all that it shows, so one is replaced, never changed.

import { approvalCard } from "./approval.js";
import { card } from "./card.js";
import { h } from "./dom.js";
import { mark } from "./forms.js";
import { briefingCard, resolveCard, resumeCard } from "./handoff.js";
import { settleCard } from "./settle.js";
import { steadyList } from "./steady.js";
import { prose } from "./text.js";
import { eventCard, waitCard } from "./waits.js";

const MOST_EVENTS = 10; // the timeline has them all
const SETTLE_MS = 400; // a click that comes sooner was meant for what was there before

export function decisions(me, below) {
  const node = h("div.decisions", { tabindex: -1 });
  const show = steadyList(node, { build: (make) => make(), below, onMove });
  let timer;

  function onMove() {
    clearTimeout(timer);
    mark(node, "settling", true);
    timer = setTimeout(() => mark(node, "settling", false), SETTLE_MS);
  }

  return { node, update: (run) => show(new Map(cards(run, me))) };
}

function* cards(run, me) {
  const stop = run.handoff ?? `${run.run} ${run.since}`;
  const notice = (title, tone, words) => [`${title} ${stop}`, () => card(title, tone, prose(words))];
  const resume = [`resume ${stop}`, () => resumeCard(run)];

  for (const each of run.approvals ?? []) yield [`${each.id} ${each.approved_by.length}`, () => approvalCard(each, me)];
  for (const call of run.unknown) yield [`settle ${call.id} ${stop}`, () => settleCard(run, call)];
  if (run.state === "handed_off") {
    const statuses = [...run.earlier_calls, ...run.calls].map((call) => call.status);
    yield [`briefing ${stop} ${statuses}`, () => briefingCard(run)];
    if (!run.unknown.length) yield* [resume, [`resolve ${stop}`, () => resolveCard(run, me.output_schema)]];
  } else if (run.state === "failed") {
    const isFinal = ["cancelled", "superseded"].includes(run.reason);
    yield notice("The run has ended", isFinal ? "plain" : "bad", run.message);
    if (!isFinal) yield resume;
  } else if (run.abandoned) {
    yield* [notice("Nothing is working on this run", "bad", `It stopped while ${run.state}.`), resume];
  }
  for (const wait of run.waits) yield [`wait ${wait.call}`, () => waitCard(wait)];
  for (const each of run.events.slice(0, MOST_EVENTS)) yield [`event ${each.id} ${each.due}`, () => eventCard(each)];
  const more = run.events.length - MOST_EVENTS;
  if (more > 0) yield notice(`${more} more held`, "plain", "The timeline lists every event.");
}
