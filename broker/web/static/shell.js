// The frame of the page: it keeps the lists fresh, and shows the view that the address names.

import { api, coalesced, link } from "./api.js";
import { h, put } from "./dom.js";
import { follow } from "./feed.js";
import { roomLabel, roomLink } from "./format.js";
import { RoomView } from "./room.js";
import { Sidebar } from "./sidebar.js";
import { StationView } from "./station.js";
import { empty, iconButton } from "./widgets.js";

// Presence, invitations and other people's rooms send no hint.
const POLL_MS = 4000;

export class Shell {
  rooms = [];
  rings = [];
  agents = [];
  view = null;
  refresh = coalesced(() => this.#load().catch((error) => this.#failed(error)));

  #sidebar = new Sidebar(this);
  #main = h("main");
  #offline = h(".offline", { role: "alert", hidden: true }, "The station does not answer. Trying again…");
  #presenceAt = -Infinity;

  constructor(session) {
    this.session = session;
    const scrim = h(".scrim", { onclick: () => this.#showRooms(false) });
    this.element = h(".shell", null, this.#sidebar.element, scrim, this.#main, this.#offline);
    link.addEventListener("up", () => (this.#offline.hidden = true));
    link.addEventListener("down", () => (this.#offline.hidden = false));
    addEventListener("hashchange", () => this.#route());
    addEventListener("keydown", (event) => this.#onKey(event));
    this.#sidebar.element.addEventListener("click", ({ target }) => {
      if (target.closest("a")) this.#showRooms(false);
    });
    const look = () => document.hidden || this.refresh();
    document.addEventListener("visibilitychange", look);
    setInterval(look, POLL_MS);
    this.refresh();
  }

  get ringing() {
    return this.rings.filter((ring) => ring.callee.id === this.session.me.id && ring.answer === "deferred");
  }

  // Only narrow screens show it.
  roomsButton() {
    return iconButton("menu", "Rooms", () => this.#showRooms(true), { "data-narrow": true });
  }

  async #load() {
    const stale = performance.now() - this.#presenceAt > POLL_MS / 4;
    [this.rooms, this.rings, this.agents] = await Promise.all([
      api("GET", "/rooms"),
      api("GET", "/rings"),
      stale ? api("GET", "/agents") : this.agents,
    ]);
    if (stale) this.#presenceAt = performance.now();
    if (!this.view) {
      follow(this.refresh);
      this.#route();
    }
    this.#draw();
    await this.view.refresh();
  }

  #failed(error) {
    if (!error.code) throw error;
    if (this.view) return;
    this.#sidebar.draw();
    put(this.#main, empty("Your rooms cannot be shown", h("p", null, error.message)));
  }

  #route() {
    const [, kind, name] = location.hash.split("/");
    const station = kind === "station" && this.session.owner;
    if (!station && !(kind === "room" && name)) {
      history.replaceState(null, "", roomLink(this.#latestRoom()));
      return this.#route();
    }
    this.view?.close();
    this.view = station ? new StationView(this) : new RoomView(this, decoded(name));
    put(this.#main, this.view.element);
    this.#draw();
    this.refresh();
  }

  #latestRoom() {
    const own = this.rooms.filter((room) => room.joined && !room.closed && room.name !== "lobby");
    return own.sort((a, b) => b.last_at - a.last_at)[0]?.name ?? "lobby";
  }

  #draw() {
    this.#sidebar.draw();
    const unread = this.rooms.reduce((sum, room) => sum + room.unread, 0);
    this.element.toggleAttribute("data-calling", unread > 0 || this.ringing.length > 0);
    const place = this.view.name ? roomLabel(this.view.name) : "Activity";
    document.title = `${unread ? `(${unread}) ` : ""}${place} · station`;
  }

  #showRooms(open) {
    this.element.toggleAttribute("data-rooms", open);
    if (open) this.#sidebar.focus();
  }

  #onKey(event) {
    if (event.defaultPrevented || document.querySelector("dialog, .menu")) return;
    const step = event.altKey && { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      this.#sidebar.step(step);
    } else if (event.key === "/" && !event.target.matches("input, textarea, select")) {
      event.preventDefault();
      this.view?.write?.();
    } else if (event.key === "Escape") {
      this.#showRooms(false);
      this.view?.dismiss?.();
    }
  }
}

function decoded(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}
