// A write that waits to be allowed. The arguments shown are the ones that will run, also while they are being edited.

import { path, post } from "./api.js";
import { card } from "./card.js";
import { fill, h } from "./dom.js";
import { action, button, field, jsonField, readJson, submit } from "./forms.js";
import { argumentList, editable, isObject, literal } from "./text.js";
import { clock } from "./words.js";

export function approvalCard(approval) {
  const summary = h("p.lead", literal(approval.summary));
  const preview = h("div", argumentList(approval.arguments));
  const expiry = h("span.quiet", "Expires ", clock(approval.expires));
  const call = h("div.call", h("div.line", h("code", literal(approval.name)), expiry), preview);
  if (approval.approver === "owner") return card("Waiting for the customer to approve", "plain", summary, call);

  const route = path`cases/${approval.conversation}/approvals/${approval.id}`;
  const box = jsonField("arguments", editable(approval.arguments));
  const editor = field("Arguments", box, "as JSON");
  const approve = submit("Approve and run", "primary");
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
    approve.textContent = isEdited() ? "Approve as edited" : "Approve and run";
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
  return card(
    "Approve this write?",
    "wait",
    summary,
    call,
    action(allow, editor, h("div.buttons", approve, toggle)),
    action(deny, h("div.buttons.apart", h("input", { ...why, autocomplete: "off" }), submit("Deny", "danger"))),
  );
}
