// The scrolling conversation. Nodes are kept between draws, so selections and the focus survive.

import { h, put } from "./dom.js";
import { count, day } from "./format.js";
import { icon } from "./icons.js";
import { isReaction } from "./log.js";
import { drawEntry } from "./message.js";
import { attempt } from "./widgets.js";

const NEAR_END_PX = 40;
const NEAR_TOP_PX = 200;

export class Timeline {
  atEnd = true;
  #room;
  #nodes = new Map();
  #unreadAfter;
  #loading = false;
  #height = 0;
  #top = h(".top");
  #list = h(".entries");
  #scroller;
  #jump = h("button.jump", { hidden: true, onclick: () => this.toEnd() });

  constructor(room) {
    this.#room = room;
    this.#unreadAfter = room.info.unread && room.info.read_seq ? room.info.read_seq : Infinity;
    const attributes = {
      role: "log",
      tabindex: 0,
      "aria-label": "Conversation",
      onscroll: () => this.#onScroll(),
      onkeydown: (event) => this.#onKey(event),
    };
    this.#scroller = h(".scroller", attributes, this.#top, this.#list);
    this.element = h(".timeline", null, this.#scroller, this.#jump);
    const stayAtEnd = new ResizeObserver(() => this.atEnd && this.toEnd());
    stayAtEnd.observe(this.#scroller);
    stayAtEnd.observe(this.#list);
  }

  draw(beginning) {
    const first = !this.#list.firstChild;
    const anchor = this.#firstInView();
    const offset = anchor?.getBoundingClientRect().top;
    this.#drawTop(beginning);
    this.#arrange(this.#wanted());
    const unread = first && this.#list.querySelector(".divider[data-new]");
    if (unread) unread.scrollIntoView({ block: "center" });
    else if (this.atEnd) this.toEnd();
    else if (anchor?.isConnected) this.#scroller.scrollTop += anchor.getBoundingClientRect().top - offset;
    this.#measure();
  }

  toEnd() {
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#measure();
  }

  show(seq) {
    const node = this.#list.querySelector(`[data-seq="${seq}"]`);
    node?.scrollIntoView({ block: "center" });
    node?.focus({ preventScroll: true });
    node?.animate({ background: ["color-mix(in srgb, var(--accent) 25%, transparent)", "transparent"] }, 1500);
    this.#measure();
    return Boolean(node);
  }

  #wanted() {
    const nodes = new Map();
    const keep = (key, make) => nodes.set(key, this.#nodes.get(key) ?? make()).get(key);
    const divider = (label, isNew) => ({ element: h(".divider", { "data-new": isNew }, label) });
    const { entries } = this.#room.log;
    const unreadAfter = entries[0]?.seq <= this.#unreadAfter + 1 ? this.#unreadAfter : Infinity;
    let lastDate = null;
    for (const entry of entries) {
      if (isReaction(entry)) continue;
      const date = new Date(entry.sent_at).toDateString();
      if (date !== lastDate) keep(`${entry.seq} ${day(entry.sent_at)}`, () => divider(day(entry.sent_at)));
      lastDate = date;
      if (entry.seq > unreadAfter && entry.from !== this.#room.me.id && !nodes.has("new")) {
        keep("new", () => divider("New", true));
      }
      keep(entry, () => drawEntry(entry, this.#room)).update();
    }
    this.#nodes = nodes;
    return new Set([...nodes.values()].map((node) => node.element));
  }

  #arrange(wanted) {
    for (const node of [...this.#list.children]) if (!wanted.has(node)) node.remove();
    let next = this.#list.firstChild;
    for (const node of wanted) {
      if (node === next) next = next.nextSibling;
      else this.#list.insertBefore(node, next);
    }
  }

  #drawTop(beginning) {
    const { hasOlder, full, pruned } = this.#room.log;
    const state = hasOlder ? (full ? "full" : "older") : pruned ? "pruned" : beginning.className;
    if (this.#top.dataset.state === state) return;
    this.#top.dataset.state = state;
    put(this.#top, {
      older: h("button.button", { onclick: () => this.#older() }, "Show older messages"),
      full: h("p.hint", null, "The page holds no more. ", h("code", null, "station read"), " goes further back."),
      pruned: h("p.hint", null, "Older messages have passed the station’s retention."),
    }[state] ?? beginning);
  }

  #firstInView() {
    if (this.atEnd) return null;
    const top = this.#scroller.getBoundingClientRect().top;
    return [...this.#list.querySelectorAll("[data-seq]")].find((node) => node.getBoundingClientRect().bottom > top);
  }

  #measure() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    this.atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    const unread = this.#room.info?.unread;
    const label = unread ? count(unread, "unread entry", "unread entries") : "Newest";
    if (this.#jump.textContent !== label) put(this.#jump, icon("down"), label);
    this.#jump.hidden = this.atEnd;
    this.#height = scrollHeight - clientHeight;
    if (this.atEnd) this.#room.markRead();
  }

  #onScroll() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    // A scroll that comes with a change of size is the browser's doing, not the person's.
    if (this.atEnd && scrollHeight - clientHeight !== this.#height) return this.toEnd();
    this.#measure();
    if (scrollTop < NEAR_TOP_PX && !this.atEnd) this.#older();
  }

  async #older() {
    const { log } = this.#room;
    if (this.#loading || !log.hasOlder || log.full) return;
    this.#loading = true;
    await attempt(() => log.older());
    this.#room.draw();
    this.#loading = false;
  }

  #onKey(event) {
    const step = !event.altKey && { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const stops = [...this.#list.querySelectorAll("[data-seq]")];
    const at = stops.indexOf(event.target.closest("[data-seq]"));
    if (at === stops.length - 1 && step > 0) this.#room.write();
    else (at < 0 ? stops.at(-1) : stops[at + step])?.focus();
  }
}
