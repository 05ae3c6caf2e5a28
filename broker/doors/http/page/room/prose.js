// Nodes from the tree that the station makes of a message's markdown.

import { h } from "../dom.js";

const TAGS = new Set(
  "p br hr em strong s code pre blockquote ul ol li table thead tbody tr th td".split(" "),
);
const HANDLE = /((?<![A-Za-z0-9_@/\\+=%])[@\uff20][\p{L}\p{M}\p{N}\p{Cf}_.-]*[\p{L}\p{M}\p{N}_])/u;

/** @param {string} name */
export const fold = (name) => name.normalize("NFKC").toLowerCase();

/**
 * @param {Api.Row["prose"]} nodes
 * @param {Map<string, boolean>} mentioned The folded names that the station resolved, and whether
 *   each is the reader's.
 * @returns {import("../dom.js").Children}
 */
export function prose(nodes, mentioned) {
  return nodes.map((node) => {
    if (typeof node === "string") return withMentions(node, mentioned);
    const { tag, children = [], href, marker } = node;
    const inner = prose(children, tag === "code" || tag === "pre" ? new Map() : mentioned);
    if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(href ?? "")) {
      return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, inner);
    }
    if (/^h[1-6]$/.test(tag)) return h("p.heading", null, inner);
    if (tag === "pre" && marker) return h("div", null, h("p.hint", null, marker), h("pre", { tabindex: 0 }, inner));
    if (marker) return h("li", null, h("span.marker", null, marker), " ", h("div", null, inner));
    // What scrolls sideways must be reachable by keyboard.
    return h(TAGS.has(tag) ? tag : "span", { tabindex: (tag === "pre" || tag === "table") && 0 }, inner);
  });
}

/**
 * @param {string} text
 * @param {Map<string, boolean>} mentioned
 */
function withMentions(text, mentioned) {
  if (!mentioned.size) return text;
  return text.split(HANDLE).map((part, at) => {
    // In a script without spaces the sentence goes on right after the name.
    for (let end = at % 2 ? part.length : 0; end > 1; end--) {
      const name = fold(part.slice(1, end));
      if (mentioned.has(name) && !/^[\w.-]/.test(part.slice(end))) {
        const attributes = { "data-me": mentioned.get(name) };
        return [h("span.mention", attributes, part.slice(0, end)), part.slice(end)];
      }
    }
    return part;
  });
}
