// A run that has stopped: why, and the two ways on.

import { path, post } from "./api.js";
import { LIMITS } from "./budget.js";
import { card, facts } from "./card.js";
import { h } from "./dom.js";
import { action, field, jsonField, readJson, submit } from "./forms.js";
import { editable, json, literal, prose } from "./text.js";
import { statusBadge } from "./words.js";

const ALLOWANCE =
  "An allowance is shared with other conversations. A grant of dollars or tokens lets this run alone spend that much " +
  "more. Without one, it can resume only once there is room.";

export function briefingCard({ briefing, text, draft, say }) {
  return card(
    "Briefing",
    "person",
    h("div.lead", prose(briefing.why)),
    facts([
      ["Request", prose(briefing.request)],
      ["Customer was told", say && prose(say)],
      ["Summary", text && prose(text)],
      ["Writes", tally(briefing.done.filter((call) => call.idempotency_key))],
      ["Other calls", tally(briefing.done.filter((call) => !call.idempotency_key))],
      ["Still waiting", tally(briefing.waiting)],
      ["Not started", tally(briefing.open)],
      ["Last words", briefing.last_words && briefing.last_words !== text && prose(briefing.last_words)],
      ["Draft", draft !== null && (typeof draft === "string" ? prose(draft) : json(draft))],
    ]),
  );
}

/** Calls, counted by tool and status. The timeline has each one. */
function tally(calls) {
  const groups = [...Map.groupBy(calls, (call) => `${call.status} ${call.name}`).values()];
  return groups.map(({ 0: { name, status }, length }) =>
    h("div.tally", h("code", literal(name)), length > 1 && `× ${length}`, statusBadge(status)),
  );
}

export function resumeCard(run) {
  const isAllowance = run.reason === "allowance"; // it binds even a run that has no such limit of its own
  const isGrantable = ({ name }) => run.limits[name] !== null || (isAllowance && ["tokens", "cost"].includes(name));
  const limits = run.handoff ? LIMITS.filter(isGrantable) : [];
  const inputs = limits.map(({ name, reason, step }) => {
    const value = reason === run.reason && run.limits[name]; // as much again of what ran out
    return h("input", { name, type: "number", min: 0, step, value, placeholder: "0" });
  });
  const granted = () => inputs.filter((input) => input.valueAsNumber > 0).map((input) => [input.name, +input.value]);
  const label = () => (granted().length ? "Grant and resume" : "Resume");
  const go = submit(label(), "primary");
  const grants = limits.map((limit, index) => field(`Add ${limit.unit}`, inputs[index]));

  function resume({ note }) {
    const grant = granted().length ? Object.fromEntries(granted()) : null;
    return post(path`cases/${run.conversation}/resume`, { handoff: run.handoff, grant, note: note.value });
  }

  const note = { name: "note", "aria-label": "Note for the model", placeholder: "Note for the model" };
  return card(
    "Let the agent carry on",
    "plain",
    isAllowance && h("p.quiet", ALLOWANCE),
    action(
      resume,
      grants.length > 0 && h("div.grants", { oninput: () => (go.textContent = label()) }, grants),
      h("div.buttons", h("input", { ...note, autocomplete: "off" }), go),
    ),
  );
}

/** `schema` is the agent's output type, or null for text. */
export function resolveCard(run, schema) {
  const box = schema
    ? jsonField("output", run.draft === null ? "" : editable(run.draft))
    : h("textarea", { name: "output", rows: 1 }, run.draft?.replace(/\r\n?/g, "\n"));
  const hint = schema ? "as JSON; with none, the run ends as cancelled" : "optional, for the customer";

  function resolve() {
    const output = schema ? readJson(box) : box.value.trim() || undefined;
    return post(path`cases/${run.conversation}/resolve`, { handoff: run.handoff, output });
  }

  return card(
    "Or finish it yourself",
    "plain",
    action(resolve, h("div.buttons", field("Final answer", box, hint), submit("Resolve"))),
    schema && h("details", h("summary.quiet", "The answer's schema"), json(schema)),
  );
}
