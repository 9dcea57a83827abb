// What waits for a person, oldest first, and a search of all cases. The service filters and counts.

import { get, path } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { button } from "./forms.js";
import { steadyList } from "./steady.js";
import { literal, prose } from "./text.js";
import { age, badge, kindOf, plainly, reasonOf, sentence } from "./words.js";

const POLL_MS = 2000;
const SLOW_POLL_MS = 20_000; // for a hidden tab, and for a search
const TYPING_MS = 200;
const PAGE = 50;
const STATES = { working: "busy", awaiting_approval: "wait", waiting: "wait", handed_off: "person", done: "good" };

/** Those with a `count` are parts of the inbox. The others are lists of cases, which can be searched. */
function viewsFor({ id }) {
  const kind = (label, name) => ({ label, query: { kind: name }, count: ({ kinds }) => kinds[name] });
  const mine = ({ claimed }) => (Object.hasOwn(claimed, id) ? claimed[id] : 0);
  return {
    all: { label: "All waiting", query: {}, count: ({ total }) => total },
    approvals: kind("Approvals", "approval"),
    handoffs: kind("Handoffs", "handoff"),
    unknown: kind("Unknown writes", "unknown_write"),
    abandoned: kind("Abandoned", "abandoned"),
    unread: { label: "Unread", query: { unread: true }, count: ({ unread }) => unread },
    mine: { label: "Mine", query: { claimed_by: id }, count: mine },
    unclaimed: { label: "Not taken", query: { claimed_by: "" }, count: ({ unclaimed }) => unclaimed },
    cases: { label: "All cases", query: {} },
    open: { label: "Open cases", query: { state: "open" } },
    closed: { label: "Closed cases", query: { state: "closed" } },
  };
}

export function inbox(me) {
  const views = viewsFor(me);
  let [pages, open, turn, beforeSearch] = [1, null, 0, null];
  let shown, list, show, timer;
  const [count, status, empty] = [h("span.count"), h("span.status", { role: "status" }), h("p.empty")];
  const [tally, scroll] = [h("span.shown", { role: "status" }), h("div.scroll", empty)];
  const choices = Object.entries(views).map(([value, { label }]) => h("option", { value }, label));
  const group = (label, isInbox) =>
    h(
      "optgroup",
      { label },
      choices.filter(({ value }) => Boolean(views[value].count) === isInbox),
    );
  const groups = [group("Waiting for a person", true), group("Latest first", false)];
  const filter = h("select", { "aria-label": "Show", onchange: choose }, groups);
  const hints = { "aria-label": "Search all cases", placeholder: "Search orders, customers, words", maxlength: 1000 };
  const search = h("input", { type: "search", ...hints, oninput: type, onkeydown: leaveSearch });
  const more = button("Load more", () => (pages++, refresh()), { hidden: true });

  function choose() {
    if (views[filter.value].count) search.value = "";
    [pages, beforeSearch] = [1, null];
    refresh();
  }

  function type() {
    if (search.value.trim() && views[filter.value].count) [beforeSearch, filter.value] = [filter.value, "cases"];
    if (!search.value.trim() && beforeSearch) [beforeSearch, filter.value] = [null, beforeSearch];
    [pages, turn] = [1, turn + 1];
    clearTimeout(timer);
    timer = setTimeout(refresh, TYPING_MS);
  }

  function leaveSearch(event) {
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    links()[0]?.focus();
  }

  function step(event) {
    const [all, at] = [links(), links().indexOf(event.target)];
    const target = { ArrowDown: all[at + 1], ArrowUp: all[at - 1] ?? search, Home: all[0], End: all.at(-1) }[event.key];
    if (!target) return;
    event.preventDefault();
    target.focus();
  }

  const links = () => [...(list?.querySelectorAll("a") ?? [])];

  /** The list is one stop for Tab. */
  function rove() {
    const all = links();
    const stop = all.find((link) => link.matches(":focus")) ?? all.find((link) => link.ariaCurrent) ?? all[0];
    for (const link of all) link.tabIndex = link === stop ? 0 : -1;
  }

  function update({ firstChild: link }, item) {
    link.href = path`#/cases/${item.conversation}`;
    link.ariaCurrent = item.conversation === open ? "page" : null;
    const isAimedAt = list.matches(":hover");
    if (!isAimedAt) link.style.height = "";
    redraw(link, [item, age(item.since ?? item.updated)], () => {
      if (isAimedAt && link.firstChild) link.style.height = `${link.getBoundingClientRect().height}px`;
      return row(item, me);
    });
  }

  function draw() {
    if (!shown) return;
    const { name, text, items, next, total, counts } = shown;
    if (list?.dataset.asked !== `${name} ${text}`) {
      // Steadiness is for changes that nobody asked for, so another question gets another list.
      list = h("ul", { tabindex: -1, "data-asked": `${name} ${text}`, onkeydown: step, onfocusin: rove });
      show = steadyList(list, { build: () => h("li", h("a.row")), update, onMove: rove });
      fill(scroll, list, empty);
      scroll.scrollTop = 0;
    }
    show(new Map(items.map((item) => [item.conversation, item])));
    rove();
    for (const choice of choices) {
      const view = views[choice.value];
      if (view.count) say(choice, `${view.label} (${view.count(counts).toLocaleString()})`);
    }
    const all = Math.max(total ?? views[name].count(counts), items.length).toLocaleString();
    say(count, counts.total.toLocaleString());
    say(tally, next ? `${items.length.toLocaleString()} of ${all}` : text ? `${all} found` : "");
    document.title = `${counts.total ? `(${count.textContent}) ` : ""}${me.agent} · agentloop`;
    const idle = counts.total ? "Nothing of this kind is waiting." : "Nothing is waiting for a person.";
    say(empty, views[name].count ? idle : text ? "No case has these words." : "There are no such cases.");
    more.hidden = !next;
  }

  async function look(isRoutine) {
    const [name, text] = [filter.value, search.value.trim()];
    const { query, count: isInbox } = views[name];
    if (isInbox) return { name, text, ...(await read("inbox", query, pages)) };
    const isFresh = isRoutine && shown?.name === name && shown.text === text && Date.now() - shown.at < SLOW_POLL_MS;
    const cases = isFresh ? shown : read("cases", { ...query, text }, pages, { count: true });
    const [found, { counts }] = await Promise.all([cases, get("inbox?limit=1")]);
    return { name, text, at: Date.now(), ...found, counts };
  }

  async function refresh(isRoutine) {
    const mine = ++turn;
    clearTimeout(timer);
    const found = await look(isRoutine === true).catch((problem) => ({ problem }));
    if (mine !== turn) return;
    timer = setTimeout(refresh, document.hidden ? SLOW_POLL_MS : POLL_MS, !found.problem);
    status.classList.toggle("bad", Boolean(found.problem));
    say(status, found.problem ? `Not up to date. ${found.problem.message}` : "Live");
    if (!found.problem) shown = found;
    draw();
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  refresh();
  return {
    node: h(
      "nav.inbox",
      { "aria-label": "Inbox" },
      h("header", h("h2", "Inbox"), count, filter),
      h("div.finder", { role: "search" }, search),
      scroll,
      h("footer", status, tally, more),
    ),
    refresh: () => refresh(),
    select(conversation) {
      open = conversation;
      draw();
    },
    focus: () => (links().find((link) => link.ariaCurrent) ?? links()[0] ?? search).focus(),
  };
}

/** The first page is asked for with `first` as well. */
async function read(route, query, pages, first) {
  const page = (more) => get(`${route}?${new URLSearchParams({ ...query, limit: PAGE, ...more })}`);
  const found = await page(first);
  for (let number = 1; number < pages && found.next; number++) {
    const { items, next } = await page({ after: found.next });
    Object.assign(found, { items: [...found.items, ...items], next });
  }
  return found;
}

/** A screen reader is told of each change, so the same words are left alone. */
function say(node, words) {
  if (node.textContent !== words) node.textContent = words;
}

/** Of an item in the inbox, or of a summary, which has a `request`. */
function row(item, me) {
  const isSummary = "request" in item;
  const gist = item.request ?? (item.approvals?.[0] ? plainly(item.approvals[0].summary) : item.briefing?.request);
  const taker = item.claimed_by === me.id ? "Yours" : item.claimed_by && ["Taken by ", literal(item.claimed_by)];
  const at = item.since ?? item.updated;
  return [
    h(
      "div.line",
      badge(isSummary ? stageOf(item) : kindOf(item)),
      item.unread && h("span.unread", "Unread"),
      h("time", { datetime: at }, age(at)),
    ),
    prose(short(gist ?? `It stopped while ${item.state}.`)),
    item.unread && h("div.aside.busy", prose(short(item.unread))),
    item.found && h("div.aside.quiet", prose(`…${item.found}…`)),
    h(
      "div.line.quiet",
      h("span.names", item.owner && [literal(item.owner), " · "], literal(item.conversation)),
      taker && h("span.clip.taker", taker),
    ),
  ];
}

function short(text) {
  return text.length > 200 ? `${text.slice(0, 200)}…` : text;
}

function stageOf({ state, reason, kind }) {
  if (kind === "unknown_write") return { label: "Unknown write", tone: "bad" };
  const label = reason === "unknown_write" ? "Write settled" : reason ? reasonOf(reason) : sentence(state);
  return { label, tone: STATES[state] ?? (reason === "cancelled" ? "plain" : "bad") };
}
