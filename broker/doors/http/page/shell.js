// The frame of the page: it keeps the lists fresh, and shows the view that the address names.

import { AgentsView } from "./views/agents.js";
import { api, coalesced, connection, ignoreRefusal } from "./api.js";
import { h, put, redraw } from "./dom.js";
import { follow } from "./feed.js";
import { oneLine, roomName } from "./format.js";
import { icon } from "./icons.js";
import { NOTHING_PENDING, Needs } from "./views/needs.js";
import { NeedsView } from "./views/needs-view.js";
import { Notifications } from "./views/notifications.js";
import { Outbox } from "./room/outbox.js";
import { RoomView } from "./room/room.js";
import { isWritable } from "./room/room-actions.js";
import { SearchView } from "./views/search.js";
import { Sidebar } from "./sidebar.js";
import { ConsoleView } from "./console/console.js";
import { Stored } from "./stored.js";
import { empty } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Person } from "./format.js" */
/** @import { IconName } from "./icons.js" */
/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {string} title
 * @property {string} address Of its link in the sidebar.
 * @property {() => Promise<unknown>} [refresh]
 * @property {() => void} [draw]
 * @property {() => void} [close]
 * @property {() => void} [write] Puts the focus where one types.
 * @property {() => void} [dismiss] For the Escape key.
 */

// Presence and other people's rooms send no hint.
const POLL_MS = 4000;
const PENDING_ITEMS = 50;
const LONGEST_PRESS_MS = 3000;

export class Shell {
  /** @type {Api.RoomInfo[]} */
  rooms = [];
  /** @type {Api.Agent[]} */
  agents = [];
  /** @type {Map<string, string>} By id. */
  names = new Map();
  pending = NOTHING_PENDING;
  /** @type {Api.Trouble[]} */
  trouble = [];
  dismissed = new Stored(localStorage, "dismissed", /** @type {string[]} */ ([]));
  /** @type {View | null} */
  view = null;
  offline = false;
  refresh = coalesced(() => this.#load().catch((error) => this.#failed(error)));

  #sidebar;
  #main = h("main");
  #offline = h(".offline", { role: "alert", hidden: true }, "The station does not answer, so what you see may be out of date. Trying again…");
  // Only narrow screens show it.
  #roomsButton = h("button.icon-button", { "data-narrow": true, onclick: () => this.#showRooms(true) });
  #presenceAt = -Infinity;
  // The timer that will let draws go on, or 0.
  #drawHold = 0;

  /** @param {Api.Session} session */
  constructor(session) {
    this.session = session;
    this.me = session.me;
    this.#sidebar = new Sidebar(this);
    this.outbox = new Outbox(this);
    this.needs = new Needs(this);
    this.notifications = new Notifications();
    const scrim = h(".scrim", { onclick: () => this.#showRooms(false) });
    this.element = h(".shell", null, this.#offline, h(".frame", null, this.#sidebar.element, scrim, this.#main));
    connection.addEventListener("up", () => this.#setOffline(false));
    connection.addEventListener("down", () => this.#setOffline(true));
    addEventListener("hashchange", () => this.#route());
    addEventListener("keydown", (event) => this.#onKey(event));
    addEventListener("storage", () => this.draw());
    // A click is lost if its control is replaced or moved between the press and the release.
    addEventListener("pointerdown", ({ target, button }) => {
      if (button === 0 && target instanceof Element && target.closest("a, button")) this.#holdDraws(LONGEST_PRESS_MS);
    });
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => this.#drawHold && this.#holdDraws(0));
    this.#sidebar.element.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("a")) this.#showRooms(false);
    });
    const look = () => (document.hidden && !this.notifications.on) || this.refresh();
    document.addEventListener("visibilitychange", look);
    setInterval(look, POLL_MS);
    this.refresh();
  }

  /** @type {typeof api} */
  change = async (method, path, values) => {
    const answer = await api(method, path, values);
    const drawn = this.refresh();
    // A dialog closes first, or it would keep the focus from a page that shows the change already.
    if (!document.querySelector("dialog[open]")) await drawn;
    return answer;
  };

  async findTrouble() {
    if (!this.session.owner) return;
    this.trouble = await api("GET", "/trouble");
    // What has gone is news again if it comes back.
    this.dismissed.value = this.dismissed.value.filter((words) => this.trouble.some(({ problem }) => problem === words));
  }

  // Call it as soon as the station has answered: any later, and the person may have gone elsewhere.
  /** @param {string} address */
  go(address) {
    location.hash = address;
    return this.refresh();
  }

  /** @param {string} nameOrTopic */
  room(nameOrTopic) {
    const name = roomName(nameOrTopic);
    return this.rooms.find((room) => room.name === name);
  }

  /** @param {string} nameOrTopic */
  canWriteIn(nameOrTopic) {
    const room = this.room(nameOrTopic);
    return Boolean(room && isWritable(room));
  }

  // A room that a ring made has 32 hex digits for a name, so it goes by its caller and purpose.
  /** @param {string} nameOrTopic */
  label(nameOrTopic) {
    const name = roomName(nameOrTopic);
    if (!/^[0-9a-f]{32}$/.test(name)) return name;
    const room = this.room(name);
    const words = room && [this.names.get(room.opener), oneLine(room.purpose).slice(0, 60)].filter(Boolean).join(": ");
    return words || `${name.slice(0, 8)}…`;
  }

  /**
   * With their presence, those who are here first.
   * @param {Api.Author[]} members
   * @returns {Person[]}
   */
  present(members) {
    const known = new Map(this.agents.map((agent) => [agent.id, agent]));
    /** @type {(who: Api.Author) => Person} */
    const withState = (who) => ({ ...who, ...known.get(who.id), state: who.id === this.me.id ? "online" : known.get(who.id)?.state ?? "gone" });
    return members.map(withState)
      .sort((a, b) => Number(a.state === "gone") - Number(b.state === "gone") || a.name.localeCompare(b.name));
  }

  /** @param {Pick<Api.Item, "author" | "room_topic" | "seq">} message */
  isWaitingOn({ author, room_topic: topic, seq }) {
    return !this.offline && this.agents.some((agent) =>
      agent.id === author.id && agent.waiting_on === `a reply in ${topic}` && agent.waiting_on_seq === seq);
  }

  /** @type {(picture: IconName, title: Child, subtitle: Child, ...tools: Child[]) => Child} */
  bar = (picture, title, subtitle, ...tools) =>
    [this.#roomsButton, h(".naming", null, h("h1", null, icon(picture), title), subtitle), tools];

  draw() {
    if (!this.view || this.#drawHold) return;
    this.needs = new Needs(this);
    this.#sidebar.draw();
    const calling = this.needs.count;
    const unread = this.rooms.some((room) => room.unread);
    this.#roomsButton.ariaLabel = calling ? `Rooms, ${calling} for you` : "Rooms";
    redraw(this.#roomsButton, [calling, unread], () =>
      [icon("menu"), calling ? h("b.badge", { "data-calling": true }, Math.min(calling, 99)) : unread && h("i.dot")]);
    document.title = `${calling ? `(${calling}) ` : unread ? "• " : ""}${this.view.title} · station`;
    this.notifications.show(this.needs.alerts);
    this.view.draw?.();
  }

  /** @param {boolean} offline */
  #setOffline(offline) {
    if (offline === this.offline) return;
    this.offline = offline;
    this.#offline.hidden = !offline;
    this.element.toggleAttribute("data-offline", offline);
    if (offline) this.draw();
  }

  /** @param {number} ms */
  #holdDraws(ms) {
    clearTimeout(this.#drawHold);
    this.#drawHold = setTimeout(() => {
      this.#drawHold = 0;
      this.draw();
    }, ms);
  }

  async #load() {
    const stale = performance.now() - this.#presenceAt > POLL_MS / 4;
    [this.rooms, this.pending, this.agents] = await Promise.all([
      api("GET", "/rooms"),
      api("GET", "/pending", { limit: PENDING_ITEMS }),
      stale ? api("GET", "/agents") : this.agents,
      stale && this.findTrouble(),
    ]);
    if (stale) this.#presenceAt = performance.now();
    for (const { id, name } of [this.me, ...this.agents]) this.names.set(id, name);
    if (!this.view) {
      follow(this.refresh);
      this.#route();
    }
    this.outbox.sendAll();
    try {
      await this.view?.refresh?.();
    } finally {
      this.draw();
    }
  }

  /** @param {Error} error */
  #failed(error) {
    ignoreRefusal(error);
    if (this.view) return;
    this.#sidebar.draw();
    put(this.#main, empty("Your rooms cannot be shown", h("p", null, error.message)));
  }

  #route() {
    const [path, query] = location.hash.split("?");
    const [, kind, name, seq] = path.split("/");
    const stays = kind === "room" && this.view instanceof RoomView && this.view.name === decoded(name)
      || (kind === "station" && this.view instanceof ConsoleView);
    const view = stays ? this.view : this.#viewOf(kind, decoded(name), new URLSearchParams(query));
    if (view instanceof RoomView) view.follow(Math.max(Number(seq) || 0, 0), new URLSearchParams(query));
    if (view instanceof ConsoleView) view.follow(name ?? "", new URLSearchParams(query));
    if (view && view !== this.view) {
      this.view?.close?.();
      this.view = view;
      put(this.#main, view.element);
      view.write?.();
    }
    this.draw();
    this.refresh();
  }

  /**
   * @param {string | undefined} kind
   * @param {string} name
   * @param {URLSearchParams} query
   * @returns {View}
   */
  #viewOf(kind, name, query) {
    if (kind === "needs") return new NeedsView(this);
    if (kind === "agents") return new AgentsView(this);
    if (kind === "search") return new SearchView(this, query);
    if (kind === "station") return new ConsoleView(this);
    if (kind === "room" && name) return new RoomView(this, name);
    const own = this.rooms.filter((room) => room.joined && !room.closed && room.name !== "lobby");
    // A key that is bound to some rooms may have no lobby.
    const first = own.sort((a, b) => b.last_at - a.last_at)[0] ?? (this.session.has_lobby ? null : this.rooms[0]);
    return new RoomView(this, first?.name ?? "lobby");
  }

  /** @param {boolean} open */
  #showRooms(open) {
    const was = this.element.hasAttribute("data-rooms");
    this.element.toggleAttribute("data-rooms", open);
    if (open) this.#sidebar.focus();
    else if (was) this.#roomsButton.focus();
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (event.defaultPrevented || document.querySelector("dialog, .menu")) return;
    const step = event.altKey && { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
    if (step) {
      event.preventDefault();
      this.#sidebar.step(step);
    } else if (event.key === "k" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      if (this.view instanceof SearchView) this.view.write();
      else location.hash = "#/search";
    } else if (event.key === "/" && !typing) {
      event.preventDefault();
      this.view?.write?.();
    } else if (event.key === "Escape") {
      this.#showRooms(false);
      this.view?.dismiss?.();
    }
  }
}

function decoded(name = "") {
  try {
    return roomName(decodeURIComponent(name));
  } catch {
    return name;
  }
}
