// What a person has typed and not sent. It is kept by room, whatever becomes of the room.

import { h } from "../dom.js";
import { Stored, storedUnder } from "../stored.js";
import { action, confirm, copy } from "../widgets.js";

/** @import { Shell } from "../shell.js" */
/**
 * @typedef {object} Draft
 * @property {string} body
 * @property {string} kind
 * @property {Pick<Api.Item, "message_id" | "seq" | "kind" | "author"> | null} parent Without its
 *   words, which may be redacted while the draft lies here.
 * @property {{id: string, name: string}[]} files
 * @property {boolean} chosen Whether the person picked the parent or the kind.
 */
/** @typedef {{room: string, place: string, body: string}} Typed */

/** @type {Draft} */
export const BLANK = { body: "", kind: "remark_made", parent: null, files: [], chosen: false };

/** @type {(shell: Shell, room: string, place: string) => Stored<Draft>} */
export const storedDraft = (shell, room, place) => new Stored(sessionStorage, `draft ${shell.me.id} ${room} ${place}`, BLANK);

/** @type {(shell: Shell) => Typed[]} */
export const allTyped = (shell) => storedUnder(sessionStorage, `draft ${shell.me.id} `).sort().map((key) => {
  const [room, ...words] = key.split(" ");
  const place = words.join(" ");
  return { room, place, body: storedDraft(shell, room, place).value.body };
}).filter(({ body }) => body.trim());

/**
 * A draft that has no composer any more.
 * @param {Shell} shell
 * @param {Typed} typed
 */
export function strandedDraft(shell, { room, place, body }) {
  const discard = async () => {
    storedDraft(shell, room, place).value = BLANK;
    shell.draw();
  };
  return h("li.pending", { "data-refused": true, "data-stop": `${room} ${place}`, tabindex: -1 },
    h("p", { dir: "auto", tabindex: 0 }, body),
    h("span.problem", null, "Your draft was not sent."),
    action("act", "Copy", () => copy(body)),
    action("act", "Discard", () => confirm("Discard your draft?", h("blockquote", { dir: "auto" }, body.slice(0, 200)), "Discard", discard)));
}
