// Messages on their way. Each keeps its idempotency key until the station has answered, through
// reloads too, and none overtakes an earlier one to the same room.

import { Refusal, api, roomPath } from "../api.js";
import { h } from "../dom.js";
import { oneLine } from "../format.js";
import { Stored } from "../stored.js";
import { action, copy, toast } from "../widgets.js";

/** @import { Draft } from "./drafts.js" */
/** @import { Shell } from "../shell.js" */
/**
 * @typedef {object} Send
 * @property {string} key
 * @property {string} room
 * @property {number} [opened_at] With `epoch`, it tells that room from a later one of its name.
 * @property {string} [epoch]
 * @property {string} place Which composer it came from.
 * @property {Draft} draft
 * @property {string} [refusal]
 */

const MOST = 50;
const RETRY_MS = 1000;

export class Outbox {
  #shell;
  #stored;
  /** @type {Set<string>} */
  #busyRooms = new Set();

  /** @param {Shell} shell */
  constructor(shell) {
    this.#shell = shell;
    this.#stored = new Stored(localStorage, `outbox ${shell.me.id}`, /** @type {Send[]} */ ([]));
  }

  get sends() {
    return this.#stored.value;
  }

  /** @param {Omit<Send, "key">} send */
  add = (send) => {
    if (this.sends.length >= MOST) throw new Error(`${MOST} messages are waiting to be sent. Send this one after them.`);
    this.#set([...this.sends, { key: crypto.randomUUID(), ...send }]);
  };

  // Another tab may be at the same ones. Each tab goes in order, and the keys make them one.
  sendAll() {
    for (const { room } of this.sends) if (!this.#busyRooms.has(room)) this.#sendTo(room);
  }

  /**
   * A send as an item of a list.
   * @param {Send} send
   * @param {(draft: Draft) => void} [edit]
   */
  item({ key, draft, refusal, room, opened_at: openedAt }, edit) {
    const words = oneLine(draft.body) || draft.files.map((file) => file.name).join(", ");
    const canSend = this.#shell.canWriteIn(room);
    const held = this.sends.find((send) => send.room === room)?.refusal;
    return h("li.pending", { "data-refused": Boolean(refusal), "data-stop": key, tabindex: -1 },
      h("p", { dir: "auto", tabindex: refusal && 0 }, refusal ? draft.body || words : words),
      refusal ? h("span.problem", { role: "alert" }, `Not sent. ${refusal}`) : h("span.hint", null, held ? "Held back by the one above" : "Sending…"),
      refusal && [
        canSend && this.#shell.room(room)?.opened_at === openedAt && action("act", "Try again", () => this.#setRefusal(key, undefined)),
        canSend && edit && action("act", "Edit", () => {
          this.#remove(key);
          edit(draft);
        }),
        !(canSend && edit) && action("act", "Copy", () => copy(draft.body)),
        action("act", "Discard", () => this.#remove(key)),
      ],
    );
  }

  /** @param {string} room */
  async #sendTo(room) {
    this.#busyRooms.add(room);
    for (let send; (send = this.sends.find((each) => each.room === room)) && !send.refusal; ) {
      try {
        await this.#post(send);
        this.#remove(send.key);
        this.#shell.refresh();
      } catch (error) {
        if (error instanceof Refusal && error.transient) await new Promise((resume) => setTimeout(resume, RETRY_MS));
        else this.#setRefusal(send.key, error.reason === "deleted" ? "The room that you wrote it in was deleted." : error.message);
      }
    }
    this.#busyRooms.delete(room);
  }

  /** @param {Send} send */
  async #post({ key, room, opened_at: openedAt, epoch, draft: { body, kind, parent, files } }) {
    const now = this.#shell.room(room);
    const message = {
      body,
      kind,
      reply_to: parent?.message_id,
      refs: files.map((file) => file.id),
      file_names: files.map((file) => file.name),
      idempotency_key: key,
      // The same room has another epoch after a restore.
      epoch: now?.opened_at === openedAt ? now?.epoch : epoch,
    };
    /** @type {Api.Sent} */
    const { unresolved_mentions: unknown } = await api("POST", `${roomPath(room)}/messages`, message);
    if (unknown.length) toast(`Sent, but no member of this room is called ${unknown.join(" or ")}.`, "warn");
  }

  /** @param {string} key */
  #remove(key) {
    this.#set(this.sends.filter((send) => send.key !== key));
  }

  /**
   * @param {string} key
   * @param {string | undefined} refusal
   */
  #setRefusal(key, refusal) {
    this.#set(this.sends.map((send) => (send.key === key ? { ...send, refusal } : send)));
  }

  /** @param {Send[]} sends */
  #set(sends) {
    this.#stored.value = sends;
    this.#shell.draw();
    this.sendAll();
  }
}
