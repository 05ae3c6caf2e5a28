// The small cards and headed lists of the panel and of "Needs you".

import { h } from "./dom.js";
import { count } from "./format.js";

/** @import { Child } from "./dom.js" */

/** @param {{key: string | number, title: Child, aside?: string, facts: Child, actions?: Child}} parts */
export function card({ key, title, aside, facts, actions }) {
  return h("li.card", { "data-stop": key, tabindex: -1 },
    title,
    aside && h("p.aside", { dir: "auto", title: aside }, aside),
    h(".facts", null, facts, h(".acts", null, actions)),
  );
}

/**
 * Nothing, if there are no items.
 * @param {string} title
 * @param {Child[]} items
 * @param {number} [more] How many were left out.
 * @param {Child} [rest] The way to those.
 */
export function section(title, items, more = 0, rest = null) {
  return items.length > 0 && h("section", { "aria-label": title },
    h("h3", null, title, h("span", null, items.length + Math.max(more, 0))),
    h("ul", null, items),
    more > 0 && h("p.hint", null, `and ${count(more, "other")} `, rest),
  );
}
