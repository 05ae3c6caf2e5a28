// Nodes from the tree that the station makes of a message's markdown.

import { h } from "./dom.js";

const TAGS = new Set(
  "p br hr em strong s code pre blockquote ul ol li table thead tbody tr th td".split(" "),
);
const HANDLE = /((?<![A-Za-z0-9_@/\\+=%])@[\p{L}\p{M}\p{N}\p{Cf}_.-]*[\p{L}\p{M}\p{N}_])/u;

export const fold = (name) => name.normalize("NFKC").toLowerCase();

// `mentioned` maps the folded names that the station resolved to whether each is the reader's.
export function prose(nodes, mentioned) {
  return nodes.map((node) => {
    if (typeof node === "string") return withMentions(node, mentioned);
    const { tag, children = [], href, start } = node;
    const inner = tag === "code" || tag === "pre" ? children : prose(children, mentioned);
    if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(href)) {
      return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, inner);
    }
    if (/^h[1-6]$/.test(tag)) return h("p.heading", null, inner);
    return h(TAGS.has(tag) ? tag : "span", { start }, inner);
  });
}

function withMentions(text, mentioned) {
  if (!mentioned.size) return text;
  return text.split(HANDLE).map((part, at) => {
    const name = at % 2 ? fold(part.slice(1)) : null;
    return mentioned.has(name) ? h("span.mention", { "data-me": mentioned.get(name) }, part) : part;
  });
}
