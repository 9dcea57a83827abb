// A write that waits to be allowed. The arguments shown are the ones that will run, also while they are being edited.

import { path, post } from "./api.js";
import { callBox, changeList } from "./calls.js";
import { card, facts, remark } from "./card.js";
import { fill, h, redraw } from "./dom.js";
import { schemaForm } from "./fields.js";
import { action, button, field, submit } from "./forms.js";
import { act, keeping, kept } from "./session.js";
import { argumentList, literal, names, prose } from "./text.js";
import { heeding } from "./unread.js";
import { clock, plainly, sentence } from "./words.js";

const PAUSE_MS = 500; // in typing, after which an edit is checked
const CHANGED = "Things have changed since this was shown, so nothing was approved. Read it again, then decide.";

export function approvalCard(approval, run, me) {
  const reasons = run.reasons[approval.id];
  const asked = approval.summary.slice(reasons.map((each) => `${each}: `).join("").length);
  const lead = h("p.lead", headline(approval, asked));
  const expiry = h("span.quiet", "Expires ", clock(approval.expires));
  if (approval.approver === "owner") {
    return card("Waiting for the customer to approve", "plain", lead, callBox(approval, expiry));
  }

  const { count, role, approved_by: given } = approval;
  const isBarred = (role && !me.roles.includes(role)) || run.owner === me.id;
  const writes = run.calls.filter((call) => call.status === "pending" && run.tools[call.name]?.effect === "write");
  const place = writes.findIndex((call) => call.id === approval.call_id);
  const edit = run.timeline.findLast((moment) => moment.call === approval.call_id && "after" in moment);
  const objection = h("div", { role: "status" });
  const preview = previewer(approval, asked, lead, objection);
  const denial = denying(approval, writes.slice(place + 1));
  const waitsOnOthers =
    place > 0 || run.approvals.some((each) => each !== approval && each.call_id === approval.call_id);
  const label = given.length + 1 < count ? "Add my approval" : waitsOnOthers ? "Approve" : "Approve and run";
  const edited = edit && h("b", "Edited by ", literal(edit.by), ", and asked for again. Nothing has run.");
  if (isBarred) preview.show();

  const node = card(
    given.includes(me.id) || isBarred ? "Waiting for a colleague to approve" : "Approve this write?",
    "wait",
    lead,
    reasons.length > 0 && remark("wait", h("b", "Why you are asked"), reasons.map(plainly).map(prose)),
    edit && remark("busy", edited, changeList(edit.before, approval.arguments)),
    facts([
      ["Approved", count > 1 && [`${given.length} of ${count}`, given.length > 0 && ": ", names(given)]],
      ["Role needed", role && literal(role)],
      [
        "Order",
        place > 0 && `Write ${place + 1} of ${writes.length}. It is skipped if an earlier one is denied or fails.`,
      ],
    ]),
    isBarred
      ? [callBox(approval, expiry), objection, run.owner !== me.id && h("div.buttons.choices", denial.opener)]
      : approving(approval, run, me, { label, expiry, preview, objection, denial }),
    denial.form,
  );
  return Object.assign(node, { follow: denial.follow });
}

function approving(approval, run, me, { label, expiry, preview, objection, denial }) {
  const { count, approved_by: given } = approval;
  const [draft, heed] = [kept(approval.id, "arguments"), heeding(run, me)];
  const [approve, toggle] = [submit(label, "primary"), button("", () => open(!form))];
  const [values, changes, note] = [h("div"), h("div"), textBox(approval, "note")];
  const box = callBox(approval, expiry, values);
  const extras = h("div.stack", changes, field("Private note", note, "only staff see it"));
  let form, timer;

  function open(isOn) {
    if (!isOn) draft.set(undefined);
    const schema = run.tools[approval.name]?.schema;
    form = isOn ? schemaForm(schema, approval.arguments, { label: "Arguments", kept: draft, onChange: show }) : null;
    fill(values, form ? form.node : argumentList(approval.arguments));
    box.classList.toggle("editing", isOn);
    extras.hidden = !isOn;
    toggle.textContent = isOn ? "Discard edits" : "Edit";
    show();
    values.querySelector("input, textarea, select")?.focus();
  }

  function show() {
    const edited = form?.edited();
    const voids = edited && count > 1 && h("p", "An edit voids the approvals so far.");
    fill(changes, edited && remark("busy", h("b", "Your changes"), changeList(approval.arguments, edited), voids));
    approve.textContent = edited ? "Approve as edited" : label;
    approve.hidden = given.includes(me.id) && !edited;
    clearTimeout(timer);
    if (edited) preview.outdate();
    if (values.querySelector("[data-fault]")) return; // half typed
    timer = setTimeout(() => preview.show(edited), edited ? PAUSE_MS : 0);
  }

  async function allow() {
    form?.read();
    const edited = form?.edited();
    await preview.confirm(edited);
    await heed((seen) => act(routeOf(approval, "approve"), { arguments: edited, note: form ? note.value : "", seen }));
    draft.set(undefined);
  }

  open(draft.get() !== undefined);
  return action(allow, box, extras, objection, h("div.buttons.choices", approve, toggle, denial.opener));
}

/** The summary was written when the approval was asked for. This keeps to what the tool says of it today. */
function previewer(approval, asked, lead, objection) {
  // If this fails, approving says why.
  const ask = (edited) => post(routeOf(approval, "preview"), { arguments: edited }).catch(() => null);
  let [known, turn, wasWarned] = [asked, 0, false];

  function draw(found, edited) {
    const isSound = found && !found.objection;
    if (isSound && !edited) known = found.summary;
    fill(lead, headline(approval, isSound ? found.summary : known));
    lead.classList.toggle("outdated", Boolean(found?.objection || (edited && !found)));
    fill(objection, found?.objection && remark("bad", h("b", "This can't run as it stands"), prose(found.objection)));
  }

  return {
    outdate: () => lead.classList.add("outdated"),
    async show(edited) {
      const mine = ++turn;
      const found = await ask(edited);
      if (mine === turn) draw(found, edited);
    },
    /** Throws if approving would not do what the card says. */
    async confirm(edited) {
      const [plain, shown] = [await ask(), known];
      const found = edited ? await ask(edited) : plain;
      draw(found, edited);
      if (found?.objection) throw new Error("Nothing was approved. Edit it, or deny it.");
      // Only every other time, or a summary that tells the time could never be approved.
      wasWarned = !wasWarned && plain?.objection === "" && plain.summary !== shown;
      if (wasWarned) throw new Error(CHANGED);
    },
  };
}

function denying(approval, later) {
  const [reason, note] = [textBox(approval, "reason"), textBox(approval, "why not")];
  const list = h("div");
  const opener = button("Deny…", () => open(true), { class: "danger" });
  const form = action(
    () => act(routeOf(approval, "deny"), { reason: reason.value, note: note.value }),
    field("Reason", reason, "the customer may be told this"),
    field("Private note", note, "only staff see it"),
    later.length > 0 && remark("wait", h("b", "Denying this also skips what comes after it"), list),
    h(
      "div.buttons",
      button("Go back", () => open(false)),
      submit("Deny", "danger"),
    ),
  );

  function skipped({ id, name }, run) {
    const asked = run.timeline.findLast(({ kind, call }) => kind === "approval_asked" && call === id);
    const given = run.approvers[id] && [", though it has been approved by ", names(run.approvers[id])];
    return h("div", asked ? headline({ name }, asked.detail) : literal(name), given);
  }

  function open(isOn) {
    form.hidden = !isOn;
    (isOn ? reason : opener).focus();
  }

  form.classList.add("apart");
  open(Boolean(reason.value || note.value));
  return { opener, form, follow: (run) => redraw(list, run.approvers, () => later.map((call) => skipped(call, run))) };
}

function textBox({ id }, name) {
  return keeping(h("textarea", { rows: 1 }), id, name);
}

function routeOf({ conversation, id }, verb) {
  return path`cases/${conversation}/approvals/${id}/${verb}`;
}

/** A tool with no `describe` is summed up as its name and its arguments in JSON, which the card shows anyway. */
function headline({ name }, summary) {
  return literal(summary.startsWith(`${name} {`) ? sentence(name) : summary);
}
