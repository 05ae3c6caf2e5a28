// The view of one room: its bar, and its conversation or else why that cannot be shown.

import { api, roomPath } from "../api.js";
import { Conversation } from "./conversation.js";
import { h, redraw } from "../dom.js";
import { allTyped, strandedDraft } from "./drafts.js";
import { count, roomLink } from "../format.js";
import { icon } from "../icons.js";
import { joinButtons, roomChoices, roomIcon, setBudget } from "./room-actions.js";
import { markMatches } from "../views/search.js";
import { chip, empty, iconButton, menu } from "../widgets.js";

/** @import { Shell } from "../shell.js" */

const NO_SUCH_ROOM = ["not_found", "invalid_request", "too_large", "forbidden"];

export class RoomView {
  #shell;
  /** @type {Api.RoomInfo | null | undefined} Null if there is no such room, and undefined until that is known. */
  #info;
  /** @type {Conversation | null} */
  #conversation = null;
  // The entry to open at, and what else the address asks for.
  #wanted = { seq: 0, query: new URLSearchParams() };
  #unsent = h("ul.sends", { "aria-label": "Not sent" });
  #closed = false;
  #bar = h("header.bar");
  #stage = h(".stage");
  #column = h(".column", null, this.#bar, this.#stage, this.#unsent);
  element = h(".room", null, this.#column);

  /**
   * @param {Shell} shell
   * @param {string} name
   */
  constructor(shell, name) {
    this.#shell = shell;
    this.name = name;
    this.address = roomLink(name);
  }

  get title() {
    return this.#shell.label(this.name);
  }

  close() {
    this.#closed = true;
  }

  write() {
    this.#conversation?.composer.focus();
  }

  dismiss() {
    this.#conversation?.dismiss();
  }

  /**
   * @param {number} seq An entry to show, or 0.
   * @param {URLSearchParams} query
   */
  async follow(seq, query) {
    const conversation = this.#conversation;
    // So that the same link works twice, and a reload goes on from where reading stopped.
    if (seq || !location.hash.startsWith(this.address)) history.replaceState(null, "", conversation?.address ?? this.address);
    if (!conversation) this.#wanted = { seq, query };
    else if (seq) conversation.reveal(seq);
    else await conversation.follow(query);
  }

  async refresh() {
    const info = (this.#info = await this.#describe());
    // After a restored backup, or in a new room of the same name, the same numbers name other entries.
    const shown = this.#conversation?.info;
    if (!info?.joined || info.opened_at !== shown?.opened_at || !await this.#conversation?.log.goesOnIn(info.epoch)) {
      this.#conversation?.panel.element.remove();
      this.#conversation = null;
    }
    if (this.#conversation && info) await this.#conversation.refresh(info);
    else if (info?.joined) await this.#open(info);
  }

  draw() {
    const info = this.#info ?? this.#shell.room(this.name);
    const { purpose, closed, head, joined, invited, removed, member_count: members, brake } = info ?? {};
    const bar = [this.title, purpose, closed, head, brake?.paused, brake?.left, Boolean(this.#conversation)];
    redraw(this.#bar, bar, () => this.#barOf(info));
    const shell = this.#shell;
    const outside = [typeof this.#info, Boolean(this.#info), purpose, closed, joined, invited, removed, members, shell.offline];
    if (this.#conversation) this.#conversation.draw();
    else redraw(this.#stage, outside, () => this.#outside());
    const lost = this.#info === null || this.#info?.joined === false;
    const [sends, typed] = [shell.outbox.sends.filter(({ room }) => lost && room === this.name), allTyped(shell).filter(({ room }) => lost && room === this.name)];
    redraw(this.#unsent, [sends, typed], () => [sends.map((send) => shell.outbox.item(send)), typed.map((each) => strandedDraft(shell, each))]);
  }

  /** @returns {Promise<Api.RoomInfo | null>} */
  async #describe() {
    const path = roomPath(this.name);
    try {
      const info = this.#shell.room(this.name) ?? await api("GET", path);
      return !info.joined && this.name === "lobby" ? await api("POST", `${path}/join`) : info;
    } catch (error) {
      if (NO_SUCH_ROOM.includes(error.code)) return null;
      throw error;
    }
  }

  /** @param {Api.RoomInfo} info */
  async #open(info) {
    const conversation = new Conversation(this.#shell, info, this.element);
    await conversation.load(this.#wanted.seq || undefined);
    if (this.#closed) return;
    this.#conversation = conversation;
    redraw(this.#stage, crypto.randomUUID(), () => conversation.element);
    this.element.append(conversation.panel.element);
    const { seq, query } = this.#wanted;
    this.#wanted = { seq: 0, query: new URLSearchParams() };
    await conversation.begin(seq);
    if (query.has("mark")) markMatches(conversation.element.querySelector(`[data-seq="${seq}"] .prose`), query.get("mark") ?? "");
    else if (query.size) await conversation.follow(query);
  }

  /** @param {Api.RoomInfo | undefined} info */
  #barOf(info) {
    const shell = this.#shell;
    const current = () => /** @type {Api.RoomInfo} */ (this.#info);
    const { left, budget } = info?.brake ?? {};
    return shell.bar(info ? roomIcon(info) : "hash",
      [h("bdi", { title: info?.topic }, this.title), info?.closed && chip("plain", "Closed")],
      h("p", { dir: "auto", title: info?.purpose }, info?.purpose),
      info?.head && h("span.head", { title: `The room works on commit ${info.head}` }, icon("commit"), h("code", null, info.head.slice(0, 7))),
      this.#conversation && [
        left != null && shell.canWriteIn(this.name) && h("button.head", {
          title: `Agents may send ${left} more of ${budget} messages before a person must write`,
          "data-key": "budget",
          onclick: () => setBudget(shell, current()),
        }, icon("gauge"), `${left} left`),
        iconButton("search", "Search this room", () => (location.hash = `#/search?${new URLSearchParams({ room: this.name })}`)),
        iconButton("more", "Room actions", ({ currentTarget }) => menu(currentTarget, "list", roomChoices(shell, current()))),
        iconButton("panel", "Members and open work", () => this.#conversation?.showPanel()),
      ]);
  }

  #outside() {
    const info = this.#info;
    if (info === null) {
      return empty("There is no such room", h("p", null, "Its name may be misspelt, it may have been deleted, or it is private and you are not in it."));
    }
    if (!info || info.joined) return this.#shell.offline && empty("This room cannot be shown yet", h("p", null, "It will open when the station is back."));
    return empty(info.invited ? `You are invited to ${this.title}` : this.title,
      h("p", { dir: "auto" }, info.purpose),
      info.removed ? h("p", null, "You were removed from this room. Coming back takes an invitation from a member.") : [
        h("p", null, `${count(info.member_count, "member")}. Only members can read a room.`),
        joinButtons(this.#shell, info),
      ]);
  }
}
