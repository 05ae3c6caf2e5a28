// The part of a room's log that the page holds: an unbroken stretch of bounded length, anywhere.

import { call, roomPath } from "../api.js";

const PAGE = 50;
const NEWS = 150;
const MOST = 200;
// These change what is drawn for earlier entries, in ways that only the station can work out.
const REDRAWING = new Set(["claim_confirmed", "claim_disputed", "head_moved", "message_redacted"]);

export class Log {
  /** @type {Api.Row[]} Reactions are folded into the rows that they are on. */
  rows = [];
  // The stretch, as its first and last `seq`, and the first that the station still has.
  from = 1;
  to = 0;
  firstSeq = 1;
  #heard = 0;
  #name;
  #epoch;
  /** @type {Promise<unknown>} */
  #busy = Promise.resolve();

  /** @param {Api.RoomInfo} room */
  constructor(room) {
    this.#name = room.name;
    this.#epoch = room.epoch;
    this.#heard = room.last_seq;
  }

  get hasOlder() {
    return this.from > this.firstSeq;
  }

  get hasNewer() {
    return this.to < this.#heard;
  }

  // A station has a new epoch after each start. It refuses the old one if its history is another.
  /** @param {string} epoch */
  async goesOnIn(epoch) {
    try {
      if (epoch !== this.#epoch) await this.#fetch({ after_seq: this.#heard, before_seq: this.#heard + 1, limit: 1 });
    } catch (error) {
      if (error.transient) throw error;
      return false;
    }
    this.#epoch = epoch;
    return true;
  }

  // Holds `seq` with what is around it, or without one the end.
  /** @param {number} [seq] */
  open(seq) {
    return this.#inTurn(async () => {
      const end = this.#heard + 1;
      const at = Math.min(seq ?? end, end);
      if (at === end ? this.to && !this.hasNewer : this.from <= at && at <= this.to) return;
      const [before, after] = await Promise.all([
        this.#fetch({ before_seq: at, limit: at === end ? PAGE : PAGE / 2 }),
        at === end ? [] : this.#fetch({ after_seq: at - 1, before_seq: end, limit: PAGE }),
      ]);
      const rows = [...before, ...after];
      [this.from, this.to] = [rows[0]?.entry.seq ?? end, rows.at(-1)?.entry.seq ?? end - 1];
      this.rows = rows.filter(isDrawn);
    });
  }

  older() {
    return this.#inTurn(async () => {
      if (!this.hasOlder) return;
      const rows = await this.#fetch({ before_seq: this.from, limit: PAGE });
      this.from = rows[0]?.entry.seq ?? this.firstSeq;
      this.rows = [...rows.filter(isDrawn), ...this.rows];
      if (this.rows.length > MOST) this.to = this.rows.splice(MOST)[0].entry.seq - 1;
    });
  }

  newer() {
    return this.#inTurn(async () => {
      if (!this.hasNewer) return;
      const rows = await this.#fetch({ after_seq: this.to, before_seq: this.#heard + 1, limit: PAGE });
      this.#append(rows, rows.at(-1)?.entry.seq ?? this.#heard);
    });
  }

  /**
   * Takes in what has happened up to `lastSeq`.
   * @param {number} lastSeq
   * @param {() => boolean} following Whether the person is at the end, so that old rows may go.
   * @returns {Promise<Api.Message[] | null>} The new entries, or null if they were too many to look at.
   */
  catchUp(lastSeq, following) {
    return this.#inTurn(async () => {
      if (lastSeq <= this.#heard) return [];
      const rows = await this.#fetch({ after_seq: this.#heard, before_seq: lastSeq + 1, limit: NEWS });
      const news = rows.map((row) => row.entry);
      const reached = news.at(-1)?.seq ?? lastSeq;
      if (reached < lastSeq || news.some(redraws)) await this.#fetchAgain();
      else for (const entry of news) this.#react(entry);
      if (!this.hasNewer && (following() || this.rows.length + rows.length <= MOST)) this.#append(rows, reached);
      this.#heard = lastSeq;
      return reached < lastSeq ? null : news;
    });
  }

  /**
   * @param {Api.Row[]} rows
   * @param {number} to
   */
  #append(rows, to) {
    this.rows = [...this.rows, ...rows.filter(isDrawn)];
    this.to = to;
    const gone = this.rows.splice(0, this.rows.length - MOST).at(-1);
    if (gone) this.from = gone.entry.seq + 1;
  }

  async #fetchAgain() {
    const again = [];
    for (let after = this.from - 1; after < this.to; ) {
      const rows = await this.#fetch({ after_seq: after, before_seq: this.to + 1, limit: NEWS });
      again.push(...rows.filter(isDrawn));
      after = rows.at(-1)?.entry.seq ?? this.to;
    }
    this.rows = again;
  }

  /** @param {Api.Message} entry */
  #react({ kind, author, data, in_reply_to: id }) {
    const row = isReaction(kind) && this.rows.find((each) => each.entry.message_id === id);
    if (!row) return;
    let reaction = row.reactions.find((each) => each.emoji === data?.emoji);
    if (!reaction) {
      reaction = { emoji: data?.emoji, authors: [], seq: row.entry.seq, message_id: row.entry.message_id };
      row.reactions.push(reaction);
    }
    reaction.authors = reaction.authors.filter((each) => each.id !== author.id);
    if (kind === "reaction_added") reaction.authors.push(author);
    row.reactions = row.reactions.filter((each) => each.authors.length);
  }

  /** @param {{after_seq?: number, before_seq: number, limit: number}} span */
  async #fetch(span) {
    /** @type {Api.Stretch} */
    const stretch = await call("GET", `ui${roomPath(this.#name)}/entries`, { epoch: this.#epoch, ...span });
    this.firstSeq = stretch.first_seq;
    return stretch.rows;
  }

  /**
   * @template T
   * @param {() => Promise<T>} work
   */
  #inTurn(work) {
    const done = this.#busy.then(work, work);
    this.#busy = done;
    return done;
  }
}

/** @param {Api.Message} entry */
export const redraws = (entry) => REDRAWING.has(entry.kind);

/** @param {string} kind */
const isReaction = (kind) => kind === "reaction_added" || kind === "reaction_removed";

/** @param {Api.Row} row */
const isDrawn = (row) => !isReaction(row.entry.kind);

/**
 * One entry of any room, or undefined if retention has removed it.
 * @param {string} room
 * @param {number} seq
 * @returns {Promise<Api.Row | undefined>}
 */
export async function fetchRow(room, seq) {
  return (await call("GET", `ui${roomPath(room)}/entries`, { after_seq: seq - 1, before_seq: seq + 1 })).rows[0];
}
