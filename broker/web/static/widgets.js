// Small pieces that several views use.

import { h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 7000;
const TOASTS = 3;

export function iconButton(name, label, onclick, more = {}) {
  const attributes = { type: "button", title: label, "aria-label": label, onclick, ...more };
  return h("button.icon-button", attributes, icon(name));
}

// Round for a person and square for an agent. The colour comes from the id.
export function avatar(who, state) {
  const hue = parseInt(who.id.slice(0, 6), 16) % 360;
  const look = { "data-kind": who.kind, "data-state": state, "aria-hidden": "true", "--hue": hue };
  return h("span.avatar", look, [...who.name][0].toUpperCase());
}

export function empty(title, ...explanation) {
  return h(".empty", null, h("h2", null, title), explanation);
}

export function command(text) {
  return h(".command", null, h("code", null, text), iconButton("copy", "Copy", () => copy(text)));
}

export function copy(text) {
  return attempt(() => navigator.clipboard.writeText(text).then(() => toast("Copied.")));
}

export function toast(text, tone) {
  const toasts = document.getElementById("toasts");
  const note = h(".toast", { "data-tone": tone, onclick: () => note.remove() }, text);
  toasts.append(note);
  if (toasts.children.length > TOASTS) toasts.firstChild.remove();
  setTimeout(() => note.remove(), TOAST_MS);
}

export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    toast(error.message, "bad");
  }
}

// The dialog stays open, with the reason, if `submit(values)` is refused.
export function dialog({ title, content, action, danger, submit }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h("button.button", { "data-tone": danger ? "bad" : "main" }, action);
  const cancel = h("button.button", { type: "button", onclick: () => box.close() }, "Cancel");
  const form = h("form", { onsubmit }, h("h2", null, title), content, problem);
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  form.append(h(".buttons", null, cancel, confirm));
  document.body.append(box);
  box.showModal();

  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(form)));
      box.close();
    } catch (error) {
      problem.textContent = error.message;
    }
    confirm.disabled = false;
  }
}

export function field(label, attributes) {
  return h("label.field", null, label, h("input", { autocomplete: "off", ...attributes }));
}

// `choices` are [content, action] pairs.
export function menu(anchor, look, choices) {
  const items = choices.map(([content, action]) => {
    const onclick = () => {
      box.hidePopover();
      action();
    };
    return h("button", { type: "button", role: "menuitem", onclick }, content);
  });
  const box = h(`.menu.${look}`, { popover: "auto", role: "menu", ontoggle, onkeydown }, items);
  document.body.append(box);
  box.showPopover();
  const at = anchor.getBoundingClientRect();
  const fits = at.bottom + box.offsetHeight + 8 < innerHeight;
  box.style.top = `${fits ? at.bottom + 4 : at.top - box.offsetHeight - 4}px`;
  box.style.left = `${Math.max(8, at.right - box.offsetWidth)}px`;
  items[0].focus();

  function ontoggle(event) {
    if (event.newState !== "closed") return;
    box.remove();
    if (document.activeElement === document.body) (anchor.closest("article") ?? anchor).focus();
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    items.at((items.indexOf(document.activeElement) + step) % items.length).focus();
  }
}
