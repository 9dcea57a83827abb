// The page: the overview, or the inbox beside whichever case the address names.

import { get, useToken } from "./api.js";
import { casePage } from "./case.js";
import { fill, h } from "./dom.js";
import { inbox } from "./inbox.js";
import { watchSignIn } from "./session.js";
import { literal, prose } from "./text.js";
import { takeToken } from "./token.js";

const NO_TOKEN = "Open the whole link that agentloop printed when it started. Each start makes a new one.";

async function start() {
  const settings = await get("console/settings.json");
  if (settings.token) useToken(takeToken());
  const me = await get("me").catch((problem) => {
    throw settings.token && problem.status === 401 ? new Error(NO_TOKEN) : problem;
  });
  if (!me.roles.includes("operator")) throw new Error("The console is for staff: it needs the role “operator”.");
  watchSignIn(me);

  const [waiting, main] = [inbox(me), h("main")];
  const chat = settings.chat && (await import("./chat.js")).chat(settings.chat, waiting.refresh);
  const screens = [h("a", { href: "#/" }, "Cases"), h("a", { href: "#/overview" }, "Overview")];
  let life;

  async function route(event) {
    life?.abort();
    const { signal } = (life = new AbortController());
    const isOverview = location.hash.startsWith("#/overview");
    const conversation = new URLSearchParams(location.hash.replace("#/cases/", "case=")).get("case");
    const context = { me, machine: settings.machine, signal, onChange: waiting.refresh };
    const overview = isOverview && (await import("./overview.js")).overviewPage;
    if (signal.aborted) return;
    const page = overview ? overview(context) : conversation ? casePage(conversation, context) : null;
    fill(main, page?.node ?? notice("No case is open", "Choose one from the inbox, which updates itself."));
    screens.forEach((link, index) => (link.ariaCurrent = index === Number(isOverview) ? "page" : null));
    for (const pane of [waiting.node, chat]) if (pane) pane.hidden = isOverview;
    waiting.select(conversation);
    if (page) page.title.focus();
    else if (event) waiting.focus();
  }

  function leave({ key, target }) {
    if (key !== "Escape" || !target.closest(".case") || target.closest("dialog, input, textarea, select")) return;
    if (waiting.node.checkVisibility()) waiting.focus();
    else location.hash = "#/";
  }

  main.addEventListener("keydown", leave);
  fill(document.body, bar(me, screens), h("div.panes", waiting.node, main, chat));
  addEventListener("hashchange", route);
  route();
}

function bar(me, screens) {
  return h(
    "header.bar",
    h("span.brand", h("img", { src: "icon.svg", alt: "" }), h("span", "agentloop")),
    h("span.clip.agent", literal(me.agent)),
    h("nav.screens", { "aria-label": "Screens" }, screens),
    h("span.clip.quiet.me", h("span", "Signed in as "), literal(me.id)),
  );
}

function notice(title, words) {
  return h("div.notice", h("h1", title), prose(words));
}

start().catch((problem) => fill(document.body, notice("The console can't open", problem.message)));
