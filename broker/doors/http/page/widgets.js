// Small pieces that several views use.

import { connection } from "./api.js";
import { all, h } from "./dom.js";
import { icon } from "./icons.js";

/** @import { Attributes, Child, Children } from "./dom.js" */
/** @import { IconName } from "./icons.js" */

const TOAST_MS = 7000;
const TOASTS = 3;

/** @type {(name: IconName, label: string, onclick: (event: any) => unknown, more?: Attributes) => HTMLElement} */
export const iconButton = (name, label, onclick, more = {}) => {
  const attributes = { type: "button", title: label, "aria-label": label, "data-key": label, onclick, ...more };
  return h("button.icon-button", attributes, icon(name));
};

// A button that shows a refusal, and does nothing while its last press is under way.
/** @type {(look: string, label: string, work: () => unknown, more?: Attributes) => HTMLElement} */
export const action = (look, label, work, more = {}) => {
  const button = h(`button.${look}`, { type: "button", "data-key": label, onclick, ...more }, label);
  async function onclick() {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await attempt(work);
    button.ariaBusy = null;
  }
  return button;
};

/** @type {(tone: string, label: Child, more?: Attributes) => HTMLElement} */
export const chip = (tone, label, more = {}) => h("span.chip", { "data-tone": tone, ...more }, label);

// Round for a person and square for an agent. The colour comes from the id.
/** @type {(who: Api.Author, state?: string) => HTMLElement} */
export const avatar = (who, state) => {
  const hue = parseInt(who.id.slice(0, 6), 16) % 360;
  const look = { "data-kind": who.kind, "data-state": state, "aria-hidden": "true", "--hue": hue };
  return h("span.avatar", look, [...who.name][0].toUpperCase());
};

/** @type {(title: string, ...explanation: Children) => HTMLElement} */
export const empty = (title, ...explanation) => h(".empty", null, h("h2", null, title), explanation);

/** @param {string} text */
export function command(text) {
  const words = text.split(/( )/).map((word) => (word === " " ? word : h("span", null, word)));
  return h(".command", null, h("code", null, words), iconButton("copy", "Copy", () => copy(text)));
}

/** @param {string} text */
export function copy(text) {
  return attempt(() => navigator.clipboard.writeText(text).then(() => toast("Copied.")));
}

/** @type {(text: string, tone?: string) => HTMLElement} */
export const toast = (text, tone) => {
  const toasts = /** @type {HTMLElement} */ (document.getElementById("toasts"));
  const note = h(".toast", { "data-tone": tone }, text);
  toasts.append(note);
  if (toasts.children.length > TOASTS) toasts.firstChild?.remove();
  setTimeout(() => note.remove(), TOAST_MS);
  return note;
};

/** @param {() => unknown} work */
export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    const note = toast(error.message, "bad");
    if (error.transient) connection.addEventListener("up", () => note.remove(), { once: true });
  }
}

/**
 * The dialog stays open, with the reason, if `submit` is refused. Without that it only shows.
 * @param {{title: string, content: Child, action?: string, danger?: boolean,
 *   submit?: (values: Record<string, string>) => Promise<unknown>}} options
 */
export function dialog({ title, content, action, danger, submit }) {
  const problem = h("p.problem", { role: "alert" });
  const clear = () => (problem.textContent = "");
  const confirm = h("button.button", { "data-tone": danger ? "bad" : "main" }, action);
  const cancel = h("button.button", { type: "button", onclick: () => box.close() }, submit ? "Cancel" : "Close");
  const form = h("form", { onsubmit, oninput: clear }, h("h2", null, title), content, problem);
  const box = h("dialog", { "aria-label": title }, form);
  box.onclose = () => box.remove();
  form.append(h(".buttons", null, cancel, submit && confirm));
  document.body.append(box);
  box.showModal();
  all(form, "input, select, textarea, .buttons button")[0].focus();
  return box;

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    try {
      await submit?.(/** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form))));
      box.close();
    } catch (error) {
      problem.textContent = error.message;
      if (error.transient) connection.addEventListener("up", clear, { once: true });
    }
    confirm.ariaBusy = null;
  }
}

/** @type {(title: string, consequence: Child, action: string, submit: () => Promise<unknown>) => void} */
export const confirm = (title, consequence, action, submit) =>
  dialog({ title, action, danger: true, content: h(".consequence", null, consequence), submit });

/** @type {(label: string, attributes: Attributes) => HTMLElement} */
export const field = (label, attributes) =>
  h("label.field", null, label, h("input", { autocomplete: "off", ...attributes }));

/** @typedef {[IconName | null, string, () => unknown] | false | null | undefined} Choice */

/**
 * @param {HTMLElement} anchor
 * @param {"list" | "emoji"} look
 * @param {Choice[]} choices
 */
export function menu(anchor, look, choices) {
  const items = choices.filter((choice) => !!choice).map(([picture, label, work]) => {
    const onclick = () => {
      box.hidePopover();
      giveFocusBack();
      attempt(work);
    };
    return h("button", { type: "button", role: "menuitem", "data-tone": picture === "trash" && "bad", onclick }, picture && icon(picture), label);
  });
  const box = h(`.menu.${look}`, { popover: "auto", role: "menu", ontoggle, onkeydown }, items);
  const at = anchor.getBoundingClientRect();
  document.body.append(box);
  box.showPopover();
  const fits = at.bottom + box.offsetHeight + 8 < innerHeight;
  box.style.top = `${fits ? at.bottom + 4 : Math.max(8, at.top - box.offsetHeight - 4)}px`;
  box.style.left = `${Math.max(8, at.right - box.offsetWidth)}px`;
  items[0].focus();

  function giveFocusBack() {
    (anchor.closest("article") ?? anchor).focus({ preventScroll: true });
  }

  /** @param {ToggleEvent} event */
  function ontoggle(event) {
    if (event.newState !== "closed") return;
    box.remove();
    if (document.activeElement === document.body) giveFocusBack();
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    items.at((items.findIndex((item) => item === event.target) + step) % items.length)?.focus();
  }
}
