// What the console's screens are made of. A screen is drawn anew each second, and `patch` changes
// only what differs.

import { h, keepingFocus } from "../dom.js";
import { moment, size, span, whole } from "../format.js";
import { chip, copy, iconButton } from "../widgets.js";

/** @import { Child, Children } from "../dom.js" */

const PAYLOAD_CHARS = 8000;
const FOLDED_CHARS = 240;

/**
 * Makes the element's children like these. A child is known by its `data-stop`, or else its place.
 * A form stays as it was typed in, and a section holds still while it has a selection.
 * @param {HTMLElement} element
 * @param {Children} children
 */
export function patch(element, ...children) {
  keepingFocus(element, () => patchChildren(element, h("div", null, children)));
}

/** @type {(old: Element, next: Element) => void} */
const patchChildren = (old, next) => {
  /** @type {(parent: Element) => [string, ChildNode][]} */
  const keyed = (parent) => {
    let place = 0;
    return [...parent.childNodes].map((node) => [`${node.nodeName} ${(node instanceof HTMLElement && node.dataset.stop) || `#${place++}`}`, node]);
  };
  const known = new Map(keyed(old));
  const wanted = new Set(keyed(next).map(([key, node]) => {
    const before = known.get(key);
    known.delete(key);
    return patched(before, node);
  }));
  for (const node of [...old.childNodes]) if (!wanted.has(node)) node.remove();
  let at = old.firstChild;
  for (const node of wanted) {
    if (node === at) at = node.nextSibling;
    else old.insertBefore(node, at);
  }
};

/** @type {(old: ChildNode | undefined, next: ChildNode) => ChildNode} */
const patched = (old, next) => {
  if (!(old instanceof Element && next instanceof Element)) return old?.isEqualNode(next) ? old : next;
  if (old.matches("form")) return old;
  if (old.matches("button")) return old.ariaBusy || old.isEqualNode(next) ? old : next;
  if (old.matches("section") && old.toggleAttribute("data-held", isHeld(old))) return old;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") /** @type {HTMLElement} */ (old).style.cssText = value ?? "";
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, next);
  return old;
};

/** @param {Element} section */
function isHeld(section) {
  const selection = getSelection();
  return Boolean(selection && !selection.isCollapsed && selection.containsNode(section, true));
}

/** @type {(title: string, aside: Child, ...content: Children) => HTMLElement} */
export const block = (title, aside, ...content) => h("section.block", { "aria-label": title, "data-stop": title },
  h("header", null, h("h2", null, title), h(".aside", null, aside)), content);

/** @param {Children} words */
export const nothing = (...words) => h(".nothing", null, words);

/**
 * On a narrow screen each row is a card.
 * @param {string} headings Split at `|`. One that starts with `>` heads numbers.
 * @param {{key: string | number, tone?: string, cells: Child[]}[]} rows
 * @param {Child} [otherwise] What shows if there are none.
 */
export function table(headings, rows, otherwise) {
  if (!rows.length) return otherwise && nothing(otherwise);
  const columns = headings.split("|").map((heading) => ({ label: heading.replace(">", ""), numbers: heading[0] === ">" }));
  return h("table", null,
    h("thead", null, h("tr", null, columns.map(({ label, numbers }) =>
      h("th", { scope: "col", "data-numbers": numbers }, label || h("span.unseen", null, "Actions"))))),
    h("tbody", null, rows.map(({ key, tone, cells }) => h("tr", { "data-stop": key, "data-tone": tone, tabindex: -1 },
      cells.map((cell, at) => h("td", { "data-label": columns[at].label, "data-numbers": columns[at].numbers }, cell))))));
}

/** @type {(facts: Record<string, Child>) => HTMLElement} */
export const figures = (facts) => h("dl.figures", null, Object.entries(facts)
  .map(([name, value]) => value != null && value !== false && h("div", null, h("dt", null, name), h("dd", null, value))));

/** @type {(screen: string, query?: Record<string, string | number> | URLSearchParams) => string} */
export const address = (screen, query = {}) =>
  `#/station/${screen}?${new URLSearchParams(/** @type {Record<string, string>} */ (query))}`.replace(/\/?\??$/, "");

/** @type {(href: string, ...words: Children) => HTMLElement} */
export const link = (href, ...words) => h("a", { href, "data-key": href }, words);

/** @param {Children} words */
export const dim = (...words) => h("span.hint", null, words);

/** @param {number} number */
export const loss = (number) => h("span", { "data-lost": number > 0 }, whole(number));

/** @type {(part: number, of: number, words: string) => HTMLElement} */
export const meter = (part, of, words) =>
  h(".depth", null, h(".meter", { "--filled": Math.min(1, part / Math.max(1, of)) }), h("span", null, words));

/** @param {number} ms */
export function ago(ms) {
  const seconds = Math.round((Date.now() - ms) / 1000);
  const length = Math.abs(seconds) < 60 ? `${Math.abs(seconds)} s` : span(Math.abs(seconds));
  return h("time", { datetime: new Date(ms).toISOString(), title: moment(ms) }, seconds < 0 ? `in ${length}` : `${length} ago`);
}

/**
 * A form whose fields go into the address.
 * @param {string} screen
 * @param {Record<string, string>} kept
 * @param {string} button
 * @param {Children} fields
 */
export const finder = (screen, kept, button, ...fields) => h("form.finder", {
  "data-stop": JSON.stringify([screen, kept, fields.map((each) => each instanceof HTMLInputElement && each.value)]),
  onsubmit(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, value]) => [name, String(value).trim()]).filter(([, value]) => value);
    location.hash = address(screen, { ...kept, ...Object.fromEntries(given) });
  },
}, fields, h("button.button", null, button));

/** @type {(name: string, label: string, value: string | null, more?: import("../dom.js").Attributes) => HTMLElement} */
export const input = (name, label, value, more) =>
  h("input", { name, value, "aria-label": label, placeholder: label, "data-key": name, autocomplete: "off", autocapitalize: "none", ...more });

/**
 * Text that may be long, and is never anything but text.
 * @param {string} text
 * @param {boolean} [cut]
 */
export function verbatim(text, cut = false) {
  const rest = (cut || text.length > PAYLOAD_CHARS) && dim(" … only the start is shown");
  const all = h("pre", { tabindex: (text.length > FOLDED_CHARS || text.includes("\n")) && 0 }, text.slice(0, PAYLOAD_CHARS), rest);
  return h(".verbatim", null, all, !cut && iconButton("copy", "Copy", () => copy(text), { "data-of": text.slice(0, PAYLOAD_CHARS) }));
}

// A payload as HTTP gives it.
/** @param {{payload?: any, encoding?: string}} record */
export const payload = ({ payload: value, encoding = "json" }) =>
  verbatim(encoding === "json" ? JSON.stringify(value ?? null) : `${encoding === "utf-8" ? "bytes" : `${encoding}, ${size(value.length * 0.75)}`}: ${value}`);

/**
 * One event, record or job in a list.
 * @param {string | number} key
 * @param {Children} facts
 * @param {Record<string, string> | undefined} headers
 * @param {Children} content
 */
export const entry = (key, facts, headers, ...content) => h("li.entry", { "data-stop": key, tabindex: -1 },
  h("header", null, facts),
  h(".headers", null, Object.entries(headers ?? {}).map(([name, value]) => chip("plain", h("bdi", null, `${name}: ${value}`)))),
  content);

/** @type {(entries: Child[], otherwise: Child) => Child} */
export const entries = (items, otherwise) => (items.length ? h("ul", null, items) : nothing(otherwise));
