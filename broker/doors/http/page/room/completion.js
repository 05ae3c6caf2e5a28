// Suggests members after an @.

import { h, put } from "../dom.js";
import { fold } from "./prose.js";
import { avatar } from "../widgets.js";

/** @import { Person } from "../format.js" */

const TYPED = /(?<![A-Za-z0-9_@/])@([\p{L}\p{M}\p{N}_.-]*)$/u;
const SHOWN = 7;

let made = 0;

export class Completion {
  element = h("ul.completion", { id: `completion-${++made}`, role: "listbox", "aria-label": "Members", hidden: true });
  #input;
  #candidates;
  /** @type {Person[]} */
  #matches = [];
  #chosen = 0;
  #start = 0;

  /**
   * @param {HTMLTextAreaElement} input
   * @param {() => Person[]} candidates
   */
  constructor(input, candidates) {
    this.#input = input;
    this.#candidates = candidates;
    input.setAttribute("aria-controls", this.element.id);
    input.setAttribute("aria-autocomplete", "list");
    input.addEventListener("input", () => this.#suggest());
    input.addEventListener("click", () => this.#suggest());
    input.addEventListener("blur", () => this.#show([]));
  }

  // Whether the key was meant for the list.
  /** @param {KeyboardEvent} event */
  takes({ key, shiftKey, altKey }) {
    const { length } = this.#matches;
    if (!length || shiftKey || altKey) return false;
    const step = { ArrowDown: 1, ArrowUp: length - 1 }[key];
    if (step !== undefined) this.#show(this.#matches, (this.#chosen + step) % length);
    else if (key === "Enter" || key === "Tab") this.#accept(this.#matches[this.#chosen]);
    else this.#show([]);
    return step !== undefined || ["Enter", "Tab", "Escape"].includes(key);
  }

  #suggest() {
    const typed = TYPED.exec(this.#input.value.slice(0, this.#input.selectionStart));
    if (!typed) return this.#show([]);
    this.#start = typed.index;
    /** @param {Person} who */
    const place = (who) => fold(who.name).indexOf(fold(typed[1]));
    const matches = this.#candidates().filter((who) => place(who) >= 0);
    matches.sort((a, b) => place(a) - place(b) || a.name.localeCompare(b.name));
    this.#show(matches.slice(0, SHOWN));
  }

  /** @param {Person} who */
  #accept(who) {
    this.#input.setRangeText(`@${who.name} `, this.#start, this.#input.selectionStart, "end");
    this.#input.dispatchEvent(new Event("input"));
  }

  /** @param {Person[]} matches */
  #show(matches, chosen = 0) {
    [this.#matches, this.#chosen] = [matches, chosen];
    this.element.hidden = !matches.length;
    if (matches.length) this.#input.setAttribute("aria-activedescendant", `${this.element.id}-${chosen}`);
    else this.#input.removeAttribute("aria-activedescendant");
    put(this.element, matches.map((who, at) => {
      /** @param {MouseEvent} event */
      const onmousedown = (event) => {
        event.preventDefault();
        this.#accept(who);
      };
      const attributes = { id: `${this.element.id}-${at}`, role: "option", "aria-selected": String(at === chosen), onmousedown };
      return h("li", attributes, avatar(who, who.state), h("bdi", null, who.name), h("span", null, who.status || who.kind));
    }));
  }
}
