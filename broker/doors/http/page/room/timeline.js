// The scrolling conversation: where it stands, and what of it has been on screen.

import { ignoreRefusal } from "../api.js";
import { all, arrange, h, redraw } from "../dom.js";
import { day, whole } from "../format.js";
import { icon } from "../icons.js";
import { entryPart } from "./message.js";
import { action, attempt } from "../widgets.js";

/** @import { Part } from "../dom.js" */
/** @import { Conversation } from "./conversation.js" */

const AT_END_PX = 24;
const NEAR_EDGE_PX = 400;
const ABOVE_UNREAD_PX = 72;
const [TOP_EDGE, BOTTOM_EDGE] = [1, 2];

export class Timeline {
  // Whether the newest entry is in view, so that the view moves on with new ones.
  following = false;
  #room;
  #newAfter;
  #followedTo = 0;
  #loading = false;
  #height = 0;
  /** @type {Map<number, number>} Which edges of each entry have been on screen. */
  #edges = new Map();
  #top = h(".top");
  #list = h(".entries");
  #backlog = h(".backlog");
  #jump = h("button.jump", { hidden: true, onclick: () => attempt(() => this.toEnd()) }, icon("down"), "Newest");
  #scroller = h(".scroller", {
    role: "log",
    tabindex: 0,
    "aria-label": "Conversation",
    onscroll: () => this.#onScroll(),
    onkeydown: (event) => this.#onKey(event),
  }, this.#top, this.#list);
  element = h(".timeline", null, this.#backlog, this.#scroller, this.#jump);

  /** @param {Conversation} room */
  constructor(room) {
    this.#room = room;
    this.#newAfter = room.info.unread ? room.reading.position : Infinity;
    const sizes = new ResizeObserver(() => this.#onResize());
    sizes.observe(this.#scroller);
    sizes.observe(this.#list);
  }

  draw() {
    const { log, reading } = this.#room;
    const arrived = this.following && reading.unreadAmong(log.rows).find((row) => row.entry.seq > this.#followedTo);
    this.#keepingPlace(() => this.#arrange());
    if (this.following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    // What came while nobody looked, or more than fits, is not scrolled past.
    if (arrived && (document.hidden || this.#offsetOf(arrived.entry.seq) < 0)) {
      if (this.#newAfter < reading.position || this.#newAfter === Infinity) this.#newAfter = arrived.entry.seq - 1;
      this.#arrange();
      this.#scrollTo(arrived.entry.seq);
    }
    this.#measure();
  }

  async toEnd() {
    await this.#room.log.open();
    this.#arrange();
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#measure();
  }

  async toFirstUnread() {
    const { log, reading, info } = this.#room;
    if (!info.unread) return this.toEnd();
    this.#newAfter = reading.position;
    await log.open(this.#newAfter + 1);
    this.#arrange();
    // First, or what the bar pushes out of view would count as seen.
    this.#drawBacklog();
    this.#scrollTo((reading.unreadAmong(log.rows)[0] ?? log.rows.at(-1))?.entry.seq);
    this.#measure();
  }

  // Puts the "New" line above an entry.
  /** @param {number} seq */
  newFrom(seq) {
    this.#newAfter = seq - 1;
    this.#edges.clear();
    this.draw();
  }

  /**
   * Whether the room has that entry.
   * @param {number} seq
   */
  async show(seq) {
    await this.#room.log.open(seq);
    this.#arrange();
    const node = this.#node(seq);
    node?.scrollIntoView({ block: node.offsetHeight < this.#scroller.clientHeight ? "center" : "start" });
    node?.focus({ preventScroll: true });
    node?.animate({ background: ["color-mix(in srgb, var(--accent) 25%, transparent)", "transparent"] }, 1500);
    this.#measure();
    return Boolean(node);
  }

  #arrange() {
    const room = this.#room;
    const { rows, hasOlder, firstSeq, from } = room.log;
    const replies = replyCounts(rows);
    let undivided = from <= Math.max(this.#newAfter + 1, firstSeq);
    let lastDate = "";
    /** @type {Part[]} */
    const parts = [];
    for (const row of rows) {
      const { seq, sent_at: sentAt, from: sender } = row.entry;
      const date = new Date(sentAt).toDateString();
      if (date !== lastDate) parts.push([[seq, day(sentAt)], () => h(".divider", null, day(sentAt))]);
      lastDate = date;
      if (undivided && seq > this.#newAfter && sender !== room.me.id) {
        parts.push(["new", () => h(".divider", { "data-new": true }, "New")]);
        undivided = false;
      }
      parts.push(entryPart(row, room, { replies: replies.get(seq) }));
    }
    arrange(this.#list, parts);
    const silent = !room.log.hasNewer && !rows.some((row) => row.entry.type === "message");
    redraw(this.#top, [hasOlder, firstSeq > 1, silent], () => {
      if (hasOlder) return h("p.hint", null, "Loading older messages…");
      if (firstSeq > 1) return h("p.hint", null, "Older messages have passed the room’s retention.");
      return silent && room.beginning();
    });
  }

  /** @param {() => void} change */
  #keepingPlace(change) {
    const { scrollTop } = this.#scroller;
    const anchor = this.#nodes().find((node) => node.offsetTop + node.offsetHeight > scrollTop);
    const seq = Number(anchor?.dataset.seq);
    const before = this.#offsetOf(seq);
    change();
    const moved = this.#offsetOf(seq) - before;
    if (moved) this.#scroller.scrollTop += moved;
  }

  #nodes() {
    return all(this.#list, "[data-seq]");
  }

  /** @param {number | undefined} seq */
  #node(seq) {
    return all(this.#list, `[data-seq="${seq}"]`).at(0);
  }

  // How far below the top of the view an entry starts, or NaN if it is not drawn.
  /** @param {number | undefined} seq */
  #offsetOf(seq) {
    return (this.#node(seq)?.offsetTop ?? NaN) - this.#scroller.scrollTop;
  }

  /** @param {number | undefined} seq */
  #scrollTo(seq) {
    this.#scroller.scrollTop += this.#offsetOf(seq) - ABOVE_UNREAD_PX || 0;
  }

  #measure() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    const { log } = this.#room;
    if (!clientHeight) return;
    const below = scrollHeight - scrollTop - clientHeight;
    this.following = below < AT_END_PX && !log.hasNewer;
    // While nobody looks, new entries pile up after the same one.
    if (!document.hidden || !this.#followedTo) this.#followedTo = log.to;
    this.#height = scrollHeight - clientHeight;
    this.#jump.hidden = this.following;
    if (this.#isInSight()) this.#noteSeen();
    this.#drawBacklog();
    if (log.hasNewer && below < NEAR_EDGE_PX) this.#load(() => log.newer());
    else if (log.hasOlder && scrollTop < NEAR_EDGE_PX) this.#load(() => log.older());
  }

  // Not in a hidden tab, nor under a dialog or a drawer.
  #isInSight() {
    const { left, top, width, height } = this.#scroller.getBoundingClientRect();
    return !document.hidden && this.element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
  }

  // An entry has been read once both its edges were on screen. The person's own need no reading.
  #noteSeen() {
    const { scrollTop, clientHeight } = this.#scroller;
    const { log: { rows, from, to, hasOlder }, reading, me } = this.#room;
    /** @param {number} y */
    const inView = (y) => Number(y >= scrollTop - 1 && y <= scrollTop + clientHeight + 1);
    const before = this.#edges;
    this.#edges = new Map(this.#nodes().map(({ offsetTop, offsetHeight, dataset }) => {
      const now = inView(offsetTop) * TOP_EDGE + inView(offsetTop + offsetHeight) * BOTTOM_EDGE;
      return [Number(dataset.seq), now | (before.get(Number(dataset.seq)) ?? 0)];
    }));
    reading.saw(rows.flatMap(({ entry }, at) => {
      if (entry.from !== me.id && this.#edges.get(entry.seq) !== TOP_EDGE + BOTTOM_EDGE) return [];
      // With the reactions on either side, which have no rows.
      const first = at ? rows[at - 1].entry.seq + 1 : hasOlder ? from : 0;
      return [/** @type {[number, number]} */ ([first, (rows[at + 1]?.entry.seq ?? to + 1) - 1])];
    }));
  }

  #drawBacklog() {
    const { info, reading, log } = this.#room;
    const first = reading.unreadAmong(log.rows)[0]?.entry.seq;
    const above = reading.position + 1 < log.from && log.hasOlder;
    const waiting = info.unread > 0 && (above || first !== undefined || log.hasNewer);
    const offset = this.#offsetOf(first);
    const away = above || !(offset >= 0 && offset < 2 * this.#scroller.clientHeight);
    const { offsetTop, scrollTop } = this.#scroller;
    redraw(this.#backlog, waiting && [info.unread, away], () => waiting && [
      h("b", null, `${whole(info.unread)} unread`),
      away && action("act", "Go to the first", () => this.toFirstUnread()),
      action("act", "Mark all read", () => reading.markAll()),
    ]);
    // The bar comes and goes above the text, which must not move under the reader's eyes.
    const moved = this.#scroller.offsetTop - offsetTop;
    if (moved && scrollTop) this.#scroller.scrollTop = scrollTop + moved;
  }

  /** @param {() => Promise<unknown>} more */
  async #load(more) {
    if (this.#loading) return;
    this.#loading = true;
    try {
      await more();
    } catch (error) {
      return ignoreRefusal(error);
    } finally {
      this.#loading = false;
    }
    this.draw();
  }

  #onResize() {
    if (this.following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#measure();
  }

  #onScroll() {
    const { scrollHeight, clientHeight } = this.#scroller;
    // A scroll that comes with a change of size is the browser's doing, not the person's.
    if (scrollHeight - clientHeight !== this.#height) this.#onResize();
    else this.#measure();
  }

  /** @param {KeyboardEvent & {target: HTMLElement}} event */
  #onKey(event) {
    const step = !event.altKey && { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || event.target.matches("pre, table")) return;
    event.preventDefault();
    const { scrollTop, clientHeight } = this.#scroller;
    const stops = this.#nodes();
    const at = stops.findIndex((stop) => stop.contains(event.target));
    if (at < 0) stops.findLast((stop) => stop.offsetTop < scrollTop + clientHeight)?.focus();
    else if (at + step < stops.length) stops[at + step]?.focus();
    else if (this.following) this.#room.composer.focus();
  }
}

// For each message that starts a thread among these rows, how many replies it has there.
/** @param {Api.Row[]} rows */
function replyCounts(rows) {
  /** @type {Map<number, number>} */
  const roots = new Map();
  /** @type {Map<number, number>} */
  const counts = new Map();
  for (const { entry, quote } of rows) {
    if (!quote || entry.type !== "message") continue;
    const root = roots.get(quote.seq) ?? quote.seq;
    roots.set(entry.seq, root);
    counts.set(root, (counts.get(root) ?? 0) + 1);
  }
  return counts;
}
