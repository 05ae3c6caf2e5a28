// A message with all its replies, wherever they are in the log, and a composer that stays in it.

import { call } from "../api.js";
import { Composer } from "./composer.js";
import { all, arrange, h, redraw } from "../dom.js";
import { redraws } from "./log.js";
import { entryPart } from "./message.js";

/** @import { Conversation } from "./conversation.js" */

export class Thread {
  /** @type {Composer | undefined} */
  composer;
  #room;
  /** @type {Api.Thread} */
  #thread = { rows: [], whole: true };
  #list = h(".entries");
  #cut = h("p.hint", null, "This thread may go on in the conversation.");
  #scroller = h(".panel-body", { tabindex: -1 }, this.#list, this.#cut);
  #sends = h("ul.sends");
  #foot = h(".foot");
  element = h(".thread", null, this.#scroller, this.#sends, this.#foot);

  /**
   * @param {Conversation} room
   * @param {number} seq Of any of its messages.
   * @param {boolean} panelWasOpen
   */
  constructor(room, seq, panelWasOpen) {
    this.#room = room;
    this.seq = seq;
    this.panelWasOpen = panelWasOpen;
  }

  async load() {
    const room = this.#room;
    this.#thread = await call("GET", `ui${room.path}/thread`, { seq: this.seq });
    if (this.composer) return;
    const root = this.#thread.rows[0].entry;
    this.composer = new Composer(room.shell, {
      room: room.info.name,
      place: this.#place,
      label: "Reply in this thread",
      under: { ...root, preview: root.text },
      people: () => room.people(),
    });
    this.composer.takeDrops(this.element);
  }

  /** @param {Api.Message[] | null} news */
  async hear(news) {
    this.composer?.hear(news);
    if (news?.some((entry) => redraws(entry) || this.#has(entry.in_reply_to)) ?? true) await this.load();
  }

  focus() {
    all(this.#list, `[data-seq="${this.seq}"]`)[0]?.focus();
    if (this.#room.writable) this.composer?.focusUnlessTouch();
  }

  draw() {
    const room = this.#room;
    const { outbox } = room.shell;
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    const atEnd = this.#list.hasChildNodes() && scrollHeight - scrollTop - clientHeight < 24;
    arrange(this.#list, this.#thread.rows.map((row) => entryPart(row, room, { inThread: true })));
    if (atEnd) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#cut.hidden = this.#thread.whole;
    const sends = outbox.sends.filter((send) => send.room === room.info.name && send.place === this.#place);
    redraw(this.#sends, sends, () => sends.map((send) => outbox.item(send, (draft) => this.composer?.restore(draft))));
    redraw(this.#foot, room.writable, () => room.writable && this.composer?.element);
    this.composer?.offer(room.asks(() => true).filter(({ target }) => this.#has(target.message_id)));
  }

  get #place() {
    return `thread ${this.#thread.rows[0].entry.message_id}`;
  }

  /** @param {string | null | undefined} id */
  #has(id) {
    return this.#thread.rows.some((row) => row.entry.message_id === id);
  }
}
