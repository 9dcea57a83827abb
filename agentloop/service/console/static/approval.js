// A write that waits to be allowed. The arguments shown are the ones that will run, also while they are being edited.

import { path, post } from "./api.js";
import { card, facts } from "./card.js";
import { fill, h } from "./dom.js";
import { action, button, field, jsonField, readJson, submit } from "./forms.js";
import { argumentList, editable, isObject, literal } from "./text.js";
import { clock } from "./words.js";

export function approvalCard(approval, me) {
  const summary = h("p.lead", literal(approval.summary));
  const preview = h("div", argumentList(approval.arguments));
  const expiry = h("span.quiet", "Expires ", clock(approval.expires));
  const call = h("div.call", h("div.line", h("code", literal(approval.name)), expiry), preview);
  if (approval.approver === "owner") return card("Waiting for the customer to approve", "plain", summary, call);

  const { count, role, approved_by: given } = approval;
  const needs = (count > 1 || role) && requirements(approval);
  const hasRole = !role || me.roles.includes(role); // anyone may deny
  const [hasApproved, isLast] = [given.includes(me.id), given.length + 1 >= count];
  const label = isLast ? "Approve and run" : "Add my approval";
  const route = path`cases/${approval.conversation}/approvals/${approval.id}`;
  const box = jsonField("arguments", editable(approval.arguments));
  const editor = field("Arguments", box, count > 1 ? "as JSON; an edit voids the approvals so far" : "as JSON");
  const approve = submit(label, "primary", { hidden: hasApproved });
  const toggle = button("Edit arguments", edit, { "aria-expanded": "false" });
  const isEdited = () => box.value !== box.defaultValue;
  editor.hidden = true;
  box.addEventListener("input", showEdit);

  function edit() {
    editor.hidden = !editor.hidden;
    toggle.ariaExpanded = !editor.hidden;
    toggle.textContent = editor.hidden ? "Edit arguments" : "Discard edits";
    box.value = box.defaultValue;
    showEdit();
    box.focus();
  }

  function edited() {
    const values = readJson(box) ?? null;
    if (!isObject(values)) throw new Error('Arguments are a JSON object, such as {"amount": 20}.');
    return values;
  }

  function showEdit() {
    summary.classList.toggle("outdated", isEdited()); // it describes the model's arguments
    approve.textContent = isEdited() ? "Approve as edited" : label;
    approve.hidden = hasApproved && !isEdited();
    try {
      fill(preview, argumentList(edited()));
      preview.classList.remove("outdated");
    } catch {
      preview.classList.add("outdated"); // half typed: approving says what is wrong
    }
  }

  const allow = () => post(`${route}/approve`, isEdited() ? { arguments: edited() } : {});
  const deny = ({ reason }) => post(`${route}/deny`, { reason: reason.value });
  const why = { name: "reason", "aria-label": "Reason for denying", placeholder: "Reason, for the model" };
  const node = card(
    hasApproved || !hasRole ? "Waiting for a colleague to approve" : "Approve this write?",
    "wait",
    summary,
    call,
    needs,
    hasRole && action(allow, editor, h("div.buttons", approve, toggle)),
    action(deny, h("div.buttons.apart", h("input", { ...why, autocomplete: "off" }), submit("Deny", "danger"))),
  );
  // A colleague's approval replaces this card, though the write may still be waiting.
  if (count > 1) node.querySelector(".closed").firstChild.replaceWith("Out of date");
  return node;
}

function requirements({ count, role, approved_by: given }) {
  const names = given.map((name, index) => [index ? ", " : ": ", literal(name)]);
  return facts([
    ["Approved", count > 1 && [`${given.length} of ${count}`, names]],
    ["Role needed", role && literal(role)],
  ]);
}
