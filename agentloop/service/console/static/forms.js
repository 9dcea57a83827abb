// Forms that send one request at a time, and show in place why it failed.

import { fill, h } from "./dom.js";
import { prose } from "./text.js";

// A button is off within any of these. It is aria-disabled, not disabled, which would drop the keyboard's focus.
const OFF = ".sending, .gone, .settling, .off";

addEventListener(
  "click",
  (event) => {
    if (!event.target.closest?.("[aria-disabled=true]")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

export function mark(node, name, isOn) {
  node.classList.toggle(name, isOn);
  for (const each of node.querySelectorAll("button[type=submit]")) each.ariaDisabled = Boolean(each.closest(OFF));
}

/** On submit, runs `send(form.elements, button)`. Its card is `spent` once that gives anything but false. */
export function action(send, ...children) {
  const error = h("div.error", { role: "alert" });
  const form = h("form", { onsubmit, onkeydown }, children, error);

  async function onsubmit(event) {
    event.preventDefault();
    const scope = form.closest(".card") ?? form;
    fill(error);
    mark(scope, "sending", true);
    try {
      if ((await send(form.elements, event.submitter)) !== false) scope.classList.add("spent");
    } catch (problem) {
      fill(error, prose(problem.message));
    } finally {
      mark(scope, "sending", false);
    }
  }

  function onkeydown(event) {
    const buttons = form.querySelectorAll("button[type=submit]");
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || buttons.length !== 1) return;
    event.preventDefault();
    buttons[0].click();
  }

  return form;
}

export function submit(label, look = "plain", attributes = {}) {
  return h(`button.${look}`, { type: "submit", ...attributes }, label);
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export function field(label, control, hint) {
  return h("label.field", h("span", label, hint && h("span.quiet", ` (${hint})`)), control);
}

/** Asks before `send()` runs. Enter and Escape both back out. */
export function confirm(opener, { title, words, label, send }) {
  const buttons = [button("Go back", () => dialog.close(), { autofocus: true }), submit(label, "danger")];
  const form = action(() => send().then(() => dialog.close()), h("div.buttons", buttons));
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("h2", title),
    h("p", words),
    form,
  );
  opener.closest("article").appendChild(dialog).showModal();
  return false;
}

/** Whether removing the node would take something from the operator: words, an error, or their place. */
export function isInUse(node) {
  const isEdited = [...node.querySelectorAll("input, textarea")].some((each) => each.value !== each.defaultValue);
  return isEdited || node.matches(".sending, :focus-within, :has(.editing, .error:not(:empty))");
}
