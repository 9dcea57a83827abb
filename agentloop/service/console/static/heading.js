// The top of a case: what it is, who has taken it, and the way to end it. Its buttons never change place.

import { path } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { action, confirm, mark, submit } from "./forms.js";
import { act } from "./session.js";
import { literal } from "./text.js";
import { badge, kindOf } from "./words.js";

export function heading(conversation, me) {
  const route = path`cases/${conversation}`;
  const title = h("h1.clip", { tabindex: -1 }, literal(conversation));
  const [state, about] = [h("span", { role: "status" }), h("div.about", { role: "status" })];
  const take = submit("Take case");
  let run;

  function cancel(_, pressed) {
    const meant = run.run; // a later run is not the one that was asked about
    return confirm(pressed, {
      title: "Cancel this run?",
      words: "It can't be resumed. A write that has started will finish, and no other will start.",
      label: "Cancel the run",
      send: () => act(`${route}/cancel`, { run: meant }),
    });
  }

  function claim() {
    const [taker, send] = [run.claimed_by, (body) => act(`${route}/claim`, body)];
    if (!taker || taker === me.id) return send({ release: taker === me.id, take_over: false });
    const words = [literal(taker), " has taken this case, and may be working on it."];
    return confirm(take, { title: "Take this case over?", words, label: "Take it over", send: () => send({}) });
  }

  const claiming = action(claim, take);
  const controls = h("div.controls", claiming, action(cancel, submit("Cancel run…")));
  claiming.addEventListener("focusout", () => fill(claiming.querySelector(".error"))); // it lies over the case
  mark(controls, "off", true);

  function update(latest) {
    run = latest;
    const isOver = ["done", "failed"].includes(run.state);
    const taker = isOver ? null : run.claimed_by;
    const isUnmet = run.state === "done" && run.allCalls.slice(run.earlier_calls.length).some((call) => call.isUnmet);
    const kind = isUnmet ? { label: "Done, but a write was not made", tone: "bad" } : kindOf(run);
    mark(controls, "off", isOver);
    take.textContent = taker === me.id ? "Release" : taker ? "Take over…" : "Take case";
    redraw(state, kind, () => badge(kind));
    const agent = run.timeline.some(({ kind }) => kind === "transferred") && run.agent;
    redraw(about, [run.owner, taker, agent, run.progress], () => [
      h("span.clip.quiet", run.owner === null ? "No owner" : ["Customer ", literal(run.owner)]),
      agent && h("span.badge.plain.clip", "With agent ", literal(agent)),
      taker === me.id && h("span.badge.busy", "Yours"),
      taker && taker !== me.id && h("span.badge.wait.clip", "Taken by ", literal(taker)),
      run.progress && h("span.badge.busy.clip", literal(run.progress)),
    ]);
  }

  const back = h("a.back", { href: "#/" }, "‹ Inbox");
  const titles = h("div.titles", h("div.title", title, state), about);
  return { node: h("header.heading", h("div.named", back, titles), controls), title, update };
}
