// A period's figures: spend against the allowances, runs, handoffs, time to a decision, and writes.

import { download, get, path } from "./api.js";
import { bars, columns, table } from "./charts.js";
import { fill, h } from "./dom.js";
import { action, field, submit } from "./forms.js";
import { argumentList, literal, prose } from "./text.js";
import { badge, clock, plainly, reasonOf, sentence } from "./words.js";

const DAY_MS = 86_400_000;
const LATEST = 10; // writes
const OUTCOMES = { done: "good", resolved: "good", failed: "bad", handed_off: "person", awaiting_approval: "wait" };
const STATUSES = { ok: "good", error: "bad", unknown: "bad" };
const NAMES = { done: "Answered by the agent", resolved: "Resolved by staff", superseded: "Replaced by a new message" };

const number = (value) => Number(value).toLocaleString([], { maximumFractionDigits: 4 });
const sum = (values) => values.reduce((total, each) => total + Number(each), 0);
const dateOf = (time) => new Date(time).toISOString().slice(0, 10);
const dayName = (day) => new Date(day).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
const statusName = (status) => (status === "ok" ? "Made" : sentence(status));
const FORMATS = { cost: dollars, tokens: number };

/** The first and last day of each. */
function periods() {
  const now = new Date();
  const lastDays = (count) => [now - (count - 1) * DAY_MS, now];
  const day = (months, date) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + months, date);
  return [
    ["Today", ...lastDays(1)],
    ["Last 7 days", ...lastDays(7)],
    ["Last 30 days", ...lastDays(30)],
    ["Last 90 days", ...lastDays(90)],
    ["This month", day(0, 1), day(1, 0)],
    ["Last month", day(-1, 1), day(0, 0)],
  ].map(([label, ...ends]) => ({ label, ends: ends.map(dateOf).join() }));
}

export function overviewPage({ signal }) {
  const [title, body] = [h("h1", { tabindex: -1 }, "Overview"), h("div.figures")];
  const [usual, given] = [periods(), new URLSearchParams(location.hash.split("?")[1])];
  const choices = [
    usual.map(({ label, ends }) => h("option", { value: ends }, label)),
    h("option", { value: "" }, "Other"),
  ];
  const preset = h("select", { onchange: () => preset.value && load(...preset.value.split(",")) }, choices);
  const [from, to] = [0, 1].map(() => h("input", { type: "date", onchange: () => load(from.value, to.value, true) }));
  let [period, turn] = [null, 0];

  async function load(first, last, isTyped) {
    const mine = ++turn;
    if (!isTyped) [from.value, to.value] = [first, last];
    if (preset.value !== `${first},${last}`)
      preset.value = usual.find(({ ends }) => ends === `${first},${last}`)?.ends ?? "";
    period = null;
    body.ariaBusy = true;
    const drawn = await read().catch((problem) => h("div.error", { role: "alert" }, prose(problem.message)));
    if (mine !== turn || signal.aborted) return;
    body.ariaBusy = null;
    fill(body, drawn);
  }

  async function read() {
    if (!from.value || !to.value || from.value > to.value)
      throw new Error("Choose a first day, and a last one that is not before it.");
    history.replaceState(null, "", `#/overview?from=${from.value}&to=${to.value}`);
    const [since, until] = [from.valueAsNumber, to.valueAsNumber + DAY_MS].map((time) => new Date(time).toISOString());
    period = new URLSearchParams({ since, until });
    return figures(...(await Promise.all([get(`overview?${period}`), get(`writes?${period}&limit=${LATEST}`)])));
  }

  async function save(_, { value: name }) {
    if (!period) throw new Error("Choose a period first.");
    await download(`${name}.csv?${period}`, `${name}-${from.value}-to-${to.value}.csv`);
  }

  const [first, last] = usual[2].ends.split(",");
  load(given.get("from") ?? first, given.get("to") ?? last);
  const saves = [
    submit("Figures as CSV", "plain", { value: "overview" }),
    submit("Writes as CSV", "plain", { value: "writes" }),
  ];
  const controls = h("div.period", field("Period", preset), field("From", from, "UTC"), field("To", to, "UTC"));
  return { title, node: h("div.overview", h("header", title, controls, action(save, h("div.buttons", saves))), body) };
}

function figures(found, latest) {
  const { days, allowances, runs, handoffs, writes } = found;
  const counted = (counts, look) => Object.entries(counts).map(([name, value]) => ({ value, ...look(name) }));
  const outcomes = counted(runs, (name) => ({ label: NAMES[name] ?? sentence(name), tone: OUTCOMES[name] }));
  const reasons = counted(handoffs, (name) => ({ label: reasonOf(name), tone: "person" }));
  const totals = [
    ["Spent on models", dollars(sum(days.map((day) => day.cost)))],
    ["Runs", number(sum(Object.values(runs)))],
    ["Handoffs", number(sum(Object.values(handoffs)))],
    ["Writes made", number(sum(Object.values(writes).map((statuses) => statuses.ok ?? 0)))],
  ];
  return [
    h(
      "dl.totals",
      totals.map(([label, value]) => h("div.panel", h("dt", label), h("dd", value))),
    ),
    spend(days, allowances),
    panel("Allowances", allowances.length > 0 && h("div.uses", allowances.map(use)), "This agent has no allowances."),
    panel("Runs by outcome", bars(outcomes, "Outcome", "Runs"), "No run started."),
    panel("Handoffs by reason", bars(reasons, "Reason", "Handoffs"), "Nothing was handed off."),
    panel("Time to a decision", decisions(found)),
    panel("Writes", latest.items.length > 0 && [byTool(writes), recent(latest.items)], "No write started.", ".wide"),
  ];
}

function panel(title, content, ifNone, classes = "") {
  return h(`section.panel${classes}`, { "aria-label": title }, h("h2", title), content || h("p.quiet", ifNone));
}

function spend(days, allowances) {
  const chart = h("div");
  const measure = h(
    "select",
    { "aria-label": "Measure", onchange: draw },
    h("option", { value: "cost" }, "Dollars"),
    h("option", { value: "tokens" }, "Tokens"),
  );
  if (!sum(days.map((day) => day.cost)) && sum(days.map((day) => day.tokens))) measure.value = "tokens"; // no prices

  function draw() {
    const [name, format] = [measure.value, FORMATS[measure.value]];
    const shared = allowances.filter((each) => each.measure === name && each.per === "agent" && each.period !== "hour");
    const lines = shared.map(({ words, period, limit, starts, ends }) => {
      const value = limit / Math.round((new Date(ends) - new Date(starts)) / DAY_MS);
      return { value, isLimit: period === "day", label: period === "day" ? words : `${words}: ${format(value)} a day` };
    });
    fill(
      chart,
      columns(
        days.map((day) => ({ label: dayName(day.key), value: Number(day[name]) })),
        lines,
        format,
      ),
    );
  }

  draw();
  const rows = days.map((day) => [day.key, dollars(day.cost), number(day.tokens)]);
  const asTable = h("details", h("summary", "As a table"), table(["Day", "Cost", "Tokens"], rows));
  return panel("Spend by day", [measure, chart, asTable], "", ".spend");
}

function use({ words: stored, measure, per, period, limit, used, starts }) {
  const [words, whose] = [plainly(stored), per === "owner" && "Highest use: "];
  const [share, format] = [Number(limit) ? Math.min(used / limit, 1) : 1, measure === "cost" ? dollars : number];
  const [amount, tone] = [`${format(used)} of ${format(limit)}`, share === 1 ? "bad" : share > 0.75 ? "wait" : "busy"];
  return h(
    `div.meter.${tone}`,
    prose(words),
    h("progress", { value: share, "aria-label": words, "aria-valuetext": amount }),
    h("p", whose, h("b", amount), h("span.quiet", ` in the ${period} from `), clock(starts)),
  );
}

function decisions({ approval_decisions: approvals, handoff_decisions: handoffs }) {
  const both = Object.entries({ Approvals: approvals, Handoffs: handoffs });
  const rows = both.map(([name, { median, p90 }]) => [name, duration(median), duration(p90)]);
  const results = (counts) =>
    Object.entries(counts)
      .map(([name, count]) => `${number(count)} ${name}`)
      .join(", ");
  const notes = both.map(([name, each]) => h("p.quiet", `${name}: ${results(each.results) || "none decided"}.`));
  return [table(["Case", "Median", "9 in 10 within"], rows), notes];
}

function byTool(writes) {
  const statuses = [...new Set(["ok", ...Object.values(writes).flatMap(Object.keys)])];
  const rows = Object.entries(writes).map(([tool, counts]) => [
    literal(tool),
    ...statuses.map((each) => number(counts[each] ?? 0)),
  ]);
  return table(["Tool", ...statuses.map(statusName)], rows);
}

function recent(writes) {
  const item = ({ conversation, owner, tool, arguments: given, status, at, approvers }) =>
    h(
      "li",
      h(
        "div",
        h("div.what", h("b", literal(tool)), badge({ label: statusName(status), tone: STATUSES[status] ?? "wait" })),
        clock(at),
      ),
      argumentList(given),
      h(
        "div",
        conversation && h("a", { href: path`#/cases/${conversation}` }, literal(owner ?? conversation)),
        approvers.length > 0 && h("p.quiet", "Approved by ", literal(approvers.join(", "))),
      ),
    );
  return [h("h3", "The latest"), h("ul.latest", writes.map(item))];
}

function dollars(amount) {
  const digits = amount < 0.1 ? 4 : 2;
  return `$${Number(amount).toLocaleString([], { minimumFractionDigits: 2, maximumFractionDigits: digits })}`;
}

function duration(seconds) {
  if (seconds === null) return "None";
  const [unit, size] = Object.entries({ d: 86_400, h: 3600, min: 60 }).find(([, each]) => seconds >= 2 * each) ?? [
    "s",
    1,
  ];
  return `${(seconds / size).toLocaleString([], { maximumFractionDigits: 1 })} ${unit}`;
}
