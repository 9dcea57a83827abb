// The top of a case: what it is, who has taken it, and the way to end it. Its buttons never change place.

import { path, post } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { action, button, mark, submit } from "./forms.js";
import { literal } from "./text.js";
import { badge, kindOf } from "./words.js";

export function heading(conversation, me) {
  const route = path`cases/${conversation}`;
  const title = h("h1.clip", { tabindex: -1 }, literal(conversation));
  const [state, about] = [h("span", { role: "status" }), h("div.about", { role: "status" })];
  const [take, dialog] = [submit("Take case"), h("dialog", { "aria-label": "Cancel this run?" })];
  let run;

  function confirm() {
    const meant = run.run; // a later run is not the one that was asked about
    const cancel = () => post(`${route}/cancel`, { run: meant }).then(() => dialog.close());
    const keep = button("Keep it", () => dialog.close(), { autofocus: true });
    fill(
      dialog,
      h("h2", "Cancel this run?"),
      h("p", "It can't be resumed. A write that has started will finish, and no other will start."),
      action(cancel, h("div.buttons", keep, submit("Cancel the run", "danger"))),
    );
    dialog.showModal();
  }

  const claim = () => post(`${route}/claim`, { release: run.claimed_by === me.id });
  const claiming = action(claim, take);
  const controls = h("div.controls", claiming, action(confirm, submit("Cancel run…")));
  claiming.addEventListener("focusout", () => fill(claiming.querySelector(".error"))); // it lies over the case
  mark(controls, "off", true);

  function update(latest) {
    run = latest;
    const isOver = ["done", "failed"].includes(run.state);
    const taker = isOver ? null : run.claimed_by;
    mark(controls, "off", isOver);
    take.textContent = taker === me.id ? "Release" : taker ? "Take over" : "Take case";
    redraw(state, kindOf(run), () => badge(kindOf(run)));
    const agent = run.timeline.some(({ kind }) => kind === "transferred") && run.agent;
    redraw(about, [run.owner, taker, agent], () => [
      h("span.clip.quiet", run.owner === null ? "No owner" : ["Customer ", literal(run.owner)]),
      agent && h("span.badge.plain.clip", "With agent ", literal(agent)),
      taker === me.id && h("span.badge.busy", "Yours"),
      taker && taker !== me.id && h("span.badge.wait.clip", "Taken by ", literal(taker)),
    ]);
  }

  const back = h("a.back", { href: "#/" }, "‹ Inbox");
  const titles = h("div.titles", h("div.title", back, title, state), about);
  return { node: h("header.heading", titles, controls, dialog), title, update };
}
