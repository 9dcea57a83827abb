// What waits for a person, oldest first.

import { get, path } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { button } from "./forms.js";
import { steadyList } from "./steady.js";
import { literal, prose } from "./text.js";
import { age, badge, kindOf, sentence } from "./words.js";

const POLL_MS = 2000;
const HIDDEN_POLL_MS = 20_000;
const GROUPS = ["all", "approvals", "handoffs", "unknown", "abandoned"];

export function inbox(me) {
  let [runs, hasMore, pages, group, open, turn, timer] = [null, false, 1, "all", null, 0];
  const list = h("ul", { tabindex: -1, onkeydown: step });
  const [count, status, empty] = [h("span.count"), h("span.status", { role: "status" }), h("p.empty")];
  const choices = GROUPS.map((value) => h("option", { value }, sentence(value)));
  const filter = h("select", { "aria-label": "Show", onchange: choose }, choices);
  const more = button("Load more", () => refresh(++pages), { hidden: true });
  const show = steadyList(list, { build: () => h("li", h("a.row")), update });

  function choose() {
    group = filter.value;
    draw();
  }

  function update({ firstChild: link }, run) {
    link.href = path`#/cases/${run.conversation}`;
    link.ariaCurrent = run.conversation === open ? "page" : null;
    redraw(link, [run, age(run.since)], () => row(run, me));
  }

  function draw() {
    if (!runs) return;
    const shown = runs.filter((run) => group === "all" || kindOf(run).group === group);
    show(new Map(shown.map((run) => [run.conversation, run])));
    count.textContent = `${runs.length}${hasMore ? "+" : ""}`;
    document.title = `${runs.length ? `(${count.textContent}) ` : ""}${me.agent} · agentloop`;
    empty.textContent = runs.length ? "Nothing of this kind is waiting." : "Nothing is waiting for a person.";
    more.hidden = !hasMore;
  }

  async function refresh() {
    const mine = ++turn;
    clearTimeout(timer);
    const found = await read(pages).catch((problem) => ({ problem }));
    if (mine !== turn) return;
    timer = setTimeout(refresh, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
    const words = found.problem ? `Not up to date. ${found.problem.message}` : "Live";
    status.classList.toggle("bad", Boolean(found.problem));
    if (status.textContent !== words) fill(status, words);
    if (!found.problem) [runs, hasMore] = [found.items, Boolean(found.next)];
    draw();
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  refresh();
  return {
    node: h(
      "nav.inbox",
      { "aria-label": "Inbox" },
      h("header", h("h2", "Inbox"), count, filter),
      h("div.scroll", list, empty),
      h("footer", status, more),
    ),
    refresh,
    select(conversation) {
      open = conversation;
      draw();
    },
  };
}

async function read(pages) {
  let { items, next } = await get("inbox");
  for (let page = 1; page < pages && next; page++) {
    const later = await get(path`inbox?after=${next}`);
    [items, next] = [[...items, ...later.items], later.next];
  }
  return { items, next };
}

function row(run, me) {
  const gist = run.approvals?.[0]?.summary ?? run.briefing?.request ?? `It stopped while ${run.state}.`;
  const taker = run.claimed_by === me.id ? "Yours" : run.claimed_by && ["Taken by ", literal(run.claimed_by)];
  return [
    h("div.line", badge(kindOf(run)), h("time", { datetime: run.since }, age(run.since))),
    prose(gist.slice(0, 200)),
    h(
      "div.line.quiet",
      h("span.clip", run.owner && [literal(run.owner), " · "], literal(run.conversation)),
      taker && h("span.clip.taker", taker),
    ),
  ];
}

function step(event) {
  const way = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (!way) return;
  event.preventDefault();
  event.target.closest("li")?.[way]?.firstChild.focus();
}
