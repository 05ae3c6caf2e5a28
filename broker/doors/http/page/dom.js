// Building nodes. Strings always become text: nothing in the page parses HTML.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {{[name: string]: unknown, [name: `on${string}`]: (event: any) => unknown}} Attributes */
/**
 * @template {string} S
 * @typedef {(S extends `${infer Tag}.${string}` ? Tag : S) extends
 *   infer Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : HTMLElement} ElementOf
 */

/**
 * @template {string} S
 * @param {S} selector A tag and its classes, such as `button.send`.
 * @param {Attributes | null} [attributes]
 * @param {Children} children
 */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  fill(element, attributes, children);
  return /** @type {ElementOf<S>} */ (element);
}

/** @type {(tag: string, attributes: Attributes, ...children: Children) => SVGElement} */
export const svg = (tag, attributes, ...children) => {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  fill(element, attributes, children);
  return element;
};

/** @type {(element: Element, ...children: Children) => void} */
export const put = (element, ...children) => element.replaceChildren(...shown(children));

/** @type {(within: Element, selector: string) => HTMLElement[]} */
export const all = (within, selector) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Redraws only if `data` changed.
 * @param {HTMLElement} element
 * @param {unknown} data
 * @param {() => Child} build
 */
export function redraw(element, data, build) {
  const signature = JSON.stringify(data);
  if (drawnFrom.get(element) === signature) return;
  drawnFrom.set(element, signature);
  keepingFocus(element, () => put(element, build()));
}

/** @typedef {[key: unknown, build: () => HTMLElement]} Part */

/** @type {WeakMap<Element, Map<string, HTMLElement>>} */
const partsOf = new WeakMap();

/**
 * Makes these the element's children. One whose key is as before keeps its node, and with that its
 * selection, its scroll position and what was typed in it.
 * @param {HTMLElement} element
 * @param {Part[]} parts
 */
export function arrange(element, parts) {
  const before = partsOf.get(element);
  const now = new Map(parts.map(([data, build]) => {
    const key = JSON.stringify(data);
    return [key, before?.get(key) ?? build()];
  }));
  partsOf.set(element, now);
  const wanted = new Set(now.values());
  keepingFocus(element, () => {
    for (const node of before?.values() ?? []) if (!wanted.has(node)) node.remove();
    let next = element.firstChild;
    for (const node of wanted) {
      if (node === next) next = node.nextSibling;
      else element.insertBefore(node, next);
    }
  });
}

/**
 * A `data-stop` is an item of a list, and a `data-key` a control. The focus goes to the same
 * control, or else to the item that is now in that place: never to another item's button, which a
 * repeated key would press.
 * @param {HTMLElement} element
 * @param {() => void} change
 */
export function keepingFocus(element, change) {
  const had = document.activeElement;
  if (!(had instanceof HTMLElement) || !element.contains(had)) return change();
  const stop = all(element, "[data-stop]").findLast((each) => each.contains(had));
  const place = stop ? all(element, "[data-stop]").indexOf(stop) : -1;
  change();
  if (document.activeElement === had) return;
  const stops = all(element, "[data-stop]");
  const same = stop ? stops.find((each) => each.dataset.stop === stop.dataset.stop) : element;
  const control = same && all(same, "[data-key]").find((each) => each.dataset.key === had.dataset.key);
  const near = stop && (same ?? stops[place] ?? stops.at(-1));
  const next = had.isConnected ? had : control ?? near ?? element.closest("[tabindex]");
  /** @type {HTMLElement | null} */ (next)?.focus({ preventScroll: true });
}

/** @type {(element: HTMLElement | SVGElement, attributes: Attributes | null | undefined, children: Children) => void} */
const fill = (element, attributes, children) => {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...shown(children));
};

/** @type {(children: Children) => (Node | string)[]} */
const shown = (children) => children.flatMap((child) => {
  if (Array.isArray(child)) return shown(child);
  if (child == null || child === false || child === "") return [];
  return typeof child === "number" ? String(child) : child;
});
