// What states, reasons and times are called, and the tone that each is shown in.

import { h } from "./dom.js";

const REASONS = {
  steps: "Out of steps",
  time: "Out of time",
  tokens: "Out of tokens",
  cost: "Cost limit reached",
  allowance: "Allowance used up",
  loop: "Stuck in a loop",
  requested: "Asked for a person",
};
// As the journal has one on a write: "300 refund_order.amount a day for each owner", or "9 pay calls a month in all".
const ALLOWANCE = /(?<=\d) (?:([\w-]+(?:\.\w+)+)|([\w-]+) calls) (an? (?:hour|day|month) (?:in all|for each owner))/g;

/** With any allowance in it put in words that need no knowledge of the code. */
export function plainly(text) {
  const spoken = (name) => name.replaceAll("_", " ").replaceAll(".", ", ");
  return text
    .replace(ALLOWANCE, (_, sum, tool, terms) => `${tool ? " times" : ""} ${terms} (${spoken(sum ?? tool)})`)
    .replace(/(?<=an? (?:hour|day|month) for each )owner/g, "customer");
}

export function sentence(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}

/** Why a run was handed off, or failed. */
export function reasonOf(reason) {
  return REASONS[reason] ?? sentence(reason);
}

/** A run's `label` and `tone`. */
export function kindOf(run) {
  const kind = (label, tone) => ({ label, tone });
  switch (run.state) {
    case "awaiting_approval": {
      const ours = run.approvals.find((each) => each.approver === "staff");
      if (!ours) return kind("Customer to approve", "plain");
      const tally = ours.count > 1 ? `: ${ours.approved_by.length} of ${ours.count}` : "";
      return kind(`Needs approval${tally}`, "wait");
    }
    case "waiting":
      return kind(run.waits.some((each) => each.ask_owner) ? "Customer to answer" : "Waiting", "wait");
    case "handed_off":
      if (run.briefing.unknown.length) return kind("Unknown write", "bad");
      if (run.reason === "unknown_write") return kind("Write settled", "person");
      return kind(reasonOf(run.reason), "person");
    case "done":
      return kind("Done", "good");
    case "failed":
      return kind(sentence(run.reason), run.reason === "cancelled" ? "plain" : "bad");
    default:
      return run.abandoned ? kind("Abandoned", "bad") : kind("Working", "busy");
  }
}

export function badge({ label, tone }) {
  return h(`span.badge.${tone}`, label);
}

const formats = {}; // making one takes far longer than using it

export function clock(at, timeStyle = "short") {
  const date = new Date(at);
  const dateStyle = date.toDateString() === new Date().toDateString() ? undefined : "medium";
  const style = `${dateStyle} ${timeStyle}`;
  formats[style] ??= new Intl.DateTimeFormat([], { dateStyle, timeStyle, hourCycle: "h23" });
  return h("time", { datetime: at, title: date.toString() }, formats[style].format(date));
}

export function age(at) {
  const minutes = Math.floor((Date.now() - new Date(at)) / 60_000);
  if (minutes < 60) return minutes < 1 ? "now" : `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / (24 * 60))} d`;
}
