// What a person has read of a room. The station keeps one position, and that moves only over
// entries which were all on screen. Stretches that were seen further on wait here until it gets there.

import { api, coalesced, ignoreRefusal, roomPath } from "../api.js";
import { Stored } from "../stored.js";

/** @import { Shell } from "../shell.js" */

const STRETCHES = 100;

export class Reading {
  // After "Mark unread" nothing counts as read, or what is still on screen would at once be again.
  held = false;
  #shell;
  #room;
  #seen;
  #reported = 0;
  /** @type {Map<number, boolean>} The pending mentions that were on screen, and whether the station knows. */
  #mentions = new Map();
  #report = coalesced(() => this.#tellStation().catch(ignoreRefusal));

  /**
   * @param {Shell} shell
   * @param {Api.RoomInfo} room
   */
  constructor(shell, room) {
    this.#shell = shell;
    this.#room = room;
    const key = `seen ${shell.me.id} ${room.name} ${room.epoch} ${room.opened_at}`;
    this.#seen = new Stored(localStorage, key, /** @type {[number, number][]} */ ([]));
  }

  /** @param {Api.RoomInfo} room */
  update(room) {
    if (room.read_seq !== this.#room.read_seq) this.#reported = 0;
    this.#room = room;
  }

  // All up to this `seq` is read.
  get position() {
    const { unread, read_seq: readSeq, last_seq: lastSeq } = this.#room;
    if (!unread) return lastSeq;
    return this.#seen.value.reduce((at, [from, to]) => (from <= at + 1 ? Math.max(at, to) : at), readSeq);
  }

  /** @param {Api.Row[]} rows */
  unreadAmong(rows) {
    const [position, seen] = [this.position, this.#seen.value];
    return rows.filter(({ entry: { seq, from: sender } }) =>
      seq > position && sender !== this.#shell.me.id && !seen.some(([from, to]) => from <= seq && seq <= to));
  }

  /** @param {[number, number][]} stretches Each as its first and last `seq`. */
  saw(stretches) {
    if (this.held) return;
    const { unread, read_seq: readSeq, last_seq: lastSeq, topic } = this.#room;
    /** @type {[number, number][]} */
    const merged = [];
    const known = [...this.#seen.value, ...stretches];
    for (const [from, to] of (unread ? known : known.concat([[0, lastSeq]])).sort((a, b) => a[0] - b[0])) {
      const last = merged.at(-1);
      if (last && from <= last[1] + 1) last[1] = Math.max(last[1], to);
      else if (to > readSeq) merged.push([from, to]);
    }
    this.#seen.value = merged.slice(0, STRETCHES);
    this.#mentions = new Map(this.#shell.pending.mentions
      .filter(({ room_topic: where, seq }) => where === topic && stretches.some(([from, to]) => from <= seq && seq <= to))
      .map(({ seq }) => [seq, this.#mentions.get(seq) ?? false]));
    if (this.#untold().length || this.#isAhead()) this.#report();
  }

  // Mentions that were never on screen still wait in "Needs you".
  async markAll() {
    const { last_seq: seq, epoch } = this.#room;
    this.held = false;
    await this.#shell.change("PUT", `${this.#path}/read-position`, { seq, after_seq: seq, epoch });
  }

  /** @param {number} seq */
  async markUnread(seq) {
    this.held = true;
    await this.#report();
    this.#seen.value = [];
    await this.#shell.change("POST", `${this.#path}/unread`, { seq });
  }

  get #path() {
    return roomPath(this.#room.name);
  }

  #untold() {
    return [...this.#mentions].filter(([, told]) => !told).map(([seq]) => seq);
  }

  #isAhead() {
    return this.#room.unread > 0 && this.position > Math.max(this.#room.read_seq, this.#reported);
  }

  async #tellStation() {
    if (this.held) return;
    const { read_seq: readSeq, epoch } = this.#room;
    const seq = this.position;
    const mentions = this.#untold();
    const ahead = this.#isAhead();
    const apart = mentions.filter((each) => each <= readSeq || each > seq);
    if (!ahead && !apart.length) return;
    if (ahead) {
      await api("PUT", `${this.#path}/read-position`, { seq, after_seq: readSeq, epoch });
      this.#reported = seq;
    }
    if (apart.length) await api("POST", `${this.#path}/shown`, { seqs: apart });
    for (const each of mentions) this.#mentions.set(each, true);
    await this.#shell.refresh();
  }
}
