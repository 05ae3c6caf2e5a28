// The part of a room's log that the page holds: always an unbroken run up to the newest entry.
// So every reply and reaction to an entry that is here is here too.

import { api, call, roomPath } from "./api.js";

const PAGE = 60;
const LONG_PAGE = 200;
const KEPT = 600;
const MOST = 5000;

export class Log {
  entries = [];
  byId = new Map();
  hasOlder = false;
  pruned = false;
  #name;
  #epoch = null;
  #outside = new Map();
  #busy = Promise.resolve();

  constructor(name) {
    this.#name = name;
  }

  get lastSeq() {
    return this.entries.at(-1)?.seq ?? 0;
  }

  get full() {
    return this.entries.length >= MOST;
  }

  // `reading` keeps the old entries, which the person is looking at.
  catchUp(room, reading) {
    return this.#inTurn(async () => {
      // After a restored backup the same numbers name other entries.
      if (room.epoch !== this.#epoch || room.last_seq - this.lastSeq > KEPT) {
        const page = await this.#fetch({ before_seq: room.last_seq + 1, limit: PAGE, epoch: room.epoch });
        this.#epoch = room.epoch;
        this.#hold(page.messages, page);
        // Reading goes on where it stopped, if that is near enough.
        const resumes = room.unread && room.read_seq && room.last_seq - room.read_seq < LONG_PAGE;
        if (resumes && this.entries[0]?.seq > room.read_seq) await this.#older(room.read_seq);
      }
      while (this.lastSeq < room.last_seq) {
        const page = await this.#fetch({ after_seq: this.lastSeq, limit: LONG_PAGE });
        if (!page.messages.length) break;
        this.#hold([...this.entries, ...page.messages]);
      }
      const most = reading ? MOST + LONG_PAGE : KEPT;
      if (this.entries.length > most) this.#hold(this.entries.slice(-most), { has_more: true });
    });
  }

  // One more page, or as many as it takes to reach `seq`.
  older(seq) {
    return this.#inTurn(() => this.#older(seq));
  }

  // Any entry of the room, or null if it was pruned.
  async find(id) {
    if (this.byId.has(id)) return this.byId.get(id);
    if (!this.#outside.has(id)) {
      if (this.#outside.size >= KEPT) this.#outside.clear();
      const entry = api("GET", `${roomPath(this.#name)}/messages/${id}`);
      this.#outside.set(id, entry.catch(() => void this.#outside.delete(id)));
    }
    return (await this.#outside.get(id)) ?? null;
  }

  async #older(seq) {
    do {
      if (!this.hasOlder || this.full) return;
      const page = await this.#fetch({ before_seq: this.entries[0].seq, limit: seq ? LONG_PAGE : PAGE });
      this.#hold([...page.messages, ...this.entries], page);
    } while (seq && this.entries[0].seq > seq);
  }

  async #fetch(span) {
    const path = `ui${roomPath(this.#name)}/entries`;
    const { page, prose } = await call("GET", path, { epoch: this.#epoch, ...span });
    for (const entry of page.messages) entry.prose = prose[entry.seq];
    return page;
  }

  #hold(entries, oldest) {
    this.entries = entries;
    if (oldest) [this.hasOlder, this.pruned] = [oldest.has_more, oldest.first_seq > 1];
    this.byId = new Map(entries.map((entry) => [entry.message_id, entry]));
    for (const entry of entries) {
      const parent = this.byId.get(entry.in_reply_to);
      Object.assign(entry, { replies: [], reactions: new Map(), root: entry });
      if (parent && entry.type === "message") (entry.root = parent.root).replies.push(entry);
      else if (parent && isReaction(entry)) react(parent.reactions, entry);
    }
  }

  #inTurn(work) {
    return (this.#busy = this.#busy.then(work, work));
  }
}

export function isReaction(entry) {
  return entry.kind === "reaction_added" || entry.kind === "reaction_removed";
}

function react(reactions, { kind, author, data: { emoji } }) {
  const others = (reactions.get(emoji) ?? []).filter((each) => each.id !== author.id);
  const authors = kind === "reaction_added" ? [...others, author] : others;
  if (authors.length) reactions.set(emoji, authors);
  else reactions.delete(emoji);
}
