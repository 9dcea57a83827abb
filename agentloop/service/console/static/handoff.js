// A run that has stopped: why, and the two ways on.

import { path } from "./api.js";
import { LIMITS } from "./budget.js";
import { tally } from "./calls.js";
import { brief, card, facts } from "./card.js";
import { h } from "./dom.js";
import { schemaForm } from "./fields.js";
import { action, button, field, submit } from "./forms.js";
import { act, keeping, kept } from "./session.js";
import { prose } from "./text.js";
import { heeding } from "./unread.js";

const ALLOWANCE =
  "An allowance is shared with other conversations. A grant of dollars or tokens lets this run alone spend that much " +
  "more. Without one, it can resume only once there is room.";

export function briefingCard({ briefing, text, draft, say, allCalls }) {
  const calls = new Map(allCalls.map((call) => [call.id, call]));
  const counted = (listed) => tally(listed.map(({ id }) => calls.get(id)));
  const isSaid = draft !== null || briefing.last_words === text;
  return card(
    "Briefing",
    "person",
    h("div.lead", brief(briefing.why)),
    facts([
      ["Request", brief(briefing.request)],
      ["Customer was told", say && brief(say)],
      ["Summary", text && brief(text)],
      ["Writes", counted(briefing.done.filter((call) => call.idempotency_key))],
      ["Other calls", counted(briefing.done.filter((call) => !call.idempotency_key))],
      ["Still waiting", counted(briefing.waiting)],
      ["Not started", counted(briefing.open)],
      ["Last words", !isSaid && briefing.last_words && brief(briefing.last_words)],
    ]),
  );
}

export function resumeCard(run) {
  const isAllowance = run.reason === "allowance"; // it binds even a run that has no such limit of its own
  const isGrantable = ({ name }) => run.limits[name] !== null || (isAllowance && ["tokens", "cost"].includes(name));
  const limits = run.handoff ? LIMITS.filter(isGrantable) : [];
  const own = (name) => [run.conversation, run.handoff, name];
  const inputs = limits.map(({ name, reason, step }) => {
    // What the next step lacks, and as much again as there was.
    const lack = run.shortfall?.[name] ?? 0;
    const value = (lack > 0 || reason === run.reason) && Number((lack + run.limits[name]).toFixed(6));
    return keeping(h("input", { name, type: "number", min: 0, step, value, placeholder: "0" }), ...own(name));
  });
  const granted = () => inputs.filter((input) => input.valueAsNumber > 0).map((input) => [input.name, +input.value]);
  const label = () => (granted().length ? "Grant and resume" : "Resume");
  const go = submit(label(), "primary");
  const fields = limits.map((limit, index) => field(`Add ${limit.unit}`, inputs[index]));
  const grants = h("div.grants", { oninput: () => (go.textContent = label()) }, fields);
  const words = { "aria-label": "Note for the agent", placeholder: "Note for the agent" };
  const note = keeping(h("input", { ...words, autocomplete: "off" }), ...own("note"));

  async function resume() {
    const grant = granted().length ? Object.fromEntries(granted()) : null;
    await act(path`cases/${run.conversation}/resume`, { handoff: run.handoff, grant, note: note.value });
    kept(...own("note")).set(undefined);
  }

  return card(
    "Let the agent carry on",
    "plain",
    isAllowance && h("p.quiet", ALLOWANCE),
    action(
      resume,
      limits.length > 0 &&
        (isAllowance || granted().length ? grants : h("details.more", h("summary", "Add budget"), grants)),
      h("div.buttons", note, go),
    ),
  );
}

export function resolveCard(run, me) {
  const names = [run.conversation, run.handoff, "output"];
  const [{ read, parts }, heed] = [(run.output_schema ? typedAnswer : textAnswer)(run, names), heeding(run, me)];

  async function resolve() {
    const body = { handoff: run.handoff, output: read() };
    await heed((seen) => act(path`cases/${run.conversation}/resolve`, { ...body, seen }));
    kept(...names).set(undefined);
  }

  return card("Or finish it yourself", "plain", action(resolve, parts));
}

/** A draft was held back for a reason, so it is sent only if someone puts it in the box. */
function textAnswer({ draft }, names) {
  const box = keeping(h("textarea", { rows: 1, oninput: relabel }), ...names);
  const go = submit("");

  function relabel() {
    go.textContent = box.value.trim() ? "Send and resolve" : "Resolve without a message";
  }

  function use() {
    box.value = [box.value, draft].filter(Boolean).join("\n");
    box.dispatchEvent(new Event("input"));
    box.focus();
  }

  relabel();
  const title = h("div.line", h("b", "The agent's draft, not sent"), button("Use this draft", use));
  const parts = [
    draft && h("div.call", title, prose(draft)),
    field("Final answer", box, "the customer gets this"),
    h("div.buttons", go),
  ];
  return { parts, read: () => box.value.trim() || undefined };
}

function typedAnswer({ draft, output_schema: schema }, names) {
  const form = schemaForm(schema, draft ?? undefined, { label: "Final answer", kept: kept(...names) });
  const words =
    draft === null ? "The customer gets this answer." : "This is the agent's draft, which has not been sent.";
  return { parts: [h("p.quiet", words), form.node, h("div.buttons", submit("Send and resolve"))], read: form.read };
}
