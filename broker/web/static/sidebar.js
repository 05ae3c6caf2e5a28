// The list of rooms, rings that wait for an answer, and who is signed in.

import { api, call } from "./api.js";
import { h, redraw } from "./dom.js";
import { announceSession } from "./feed.js";
import { roomLabel, roomLink } from "./format.js";
import { icon } from "./icons.js";
import { switchTheme } from "./theme.js";
import { attempt, avatar, dialog, field, iconButton } from "./widgets.js";

const GROUPS = {
  "Your rooms": (room) => room.name === "lobby" || (room.joined && !room.closed),
  Invitations: (room) => room.invited && !room.closed,
  "Other rooms": (room) => !room.closed,
  Closed: (room) => room.joined,
};

export class Sidebar {
  #shell;
  #list = h(".room-list");
  #footer = h("footer");

  constructor(shell) {
    this.#shell = shell;
    const logo = h("img", { src: "static/icon.svg", alt: "", width: 26, height: 26 });
    const brand = h("header", null, logo, h("b", null, "station"), iconButton("plus", "New room", newRoom));
    this.element = h("nav.sidebar", { "aria-label": "Rooms" }, brand, this.#list, this.#footer);
  }

  draw() {
    const { rooms, ringing, session, view } = this.#shell;
    const groups = Object.fromEntries(Object.keys(GROUPS).map((title) => [title, []]));
    for (const room of rooms.toSorted(byName)) {
      const { name, purpose, unread, private: hidden } = room;
      const title = Object.keys(GROUPS).find((each) => GROUPS[each](room));
      groups[title]?.push({ name, purpose, unread, hidden, current: name === view?.name });
    }
    redraw(this.#list, [groups, ringing], () => [
      ringing.map((ring) => this.#ring(ring)),
      Object.entries(groups).map(([title, members]) => members.length > 0 && [
        h("h2", null, title),
        h("ul", null, members.map(roomItem)),
      ]),
    ]);
    const atStation = view !== null && !view.name;
    redraw(this.#footer, atStation, () => [
      session.owner && h("a.place", { href: "#/station", "data-key": "station", "aria-current": atStation && "page" },
        icon("pulse"), h("span", null, "Station activity")),
      h(".me", null,
        avatar(session.me),
        h("bdi", null, session.me.name),
        iconButton("theme", "Switch between light and dark", switchTheme),
        iconButton("leave", "Sign out", signOut),
      ),
    ]);
  }

  focus() {
    this.element.querySelector("[aria-current], a")?.focus();
  }

  step(by) {
    const places = [...this.element.querySelectorAll("a.place")];
    const at = places.findIndex((place) => place.hasAttribute("aria-current"));
    places.at((at + by) % places.length)?.click();
  }

  #ring(ring) {
    const answer = (accept) => () => attempt(async () => {
      const answered = await api("POST", `/rings/${ring.id}/answer`, { accept });
      if (answered.answer === "accepted") location.hash = roomLink(answered.room_topic);
      await this.#shell.refresh();
    });
    return h(".ring", { role: "alert" },
      h("b", null, h("bdi", null, ring.caller.name), " is ringing you"),
      h("p", { dir: "auto" }, ring.purpose),
      h(".buttons", null,
        h("button.button", { onclick: answer(false) }, "Decline"),
        h("button.button", { onclick: answer(true), "data-tone": "main" }, "Accept"),
      ),
    );
  }
}

function byName(a, b) {
  return (b.name === "lobby") - (a.name === "lobby") || a.name.localeCompare(b.name);
}

function roomItem({ name, purpose, unread, hidden, current }) {
  const attributes = {
    href: roomLink(name),
    title: purpose,
    "data-key": name,
    "data-unread": unread > 0,
    "aria-current": current && "page",
  };
  return h("li", null, h("a.place", attributes,
    icon(name === "lobby" ? "home" : hidden ? "lock" : "hash"),
    h("span", null, roomLabel(name)),
    unread > 0 && h("b.badge", { "aria-label": `${unread} unread` }, unread > 999 ? "999+" : unread),
  ));
}

export function newRoom() {
  dialog({
    title: "New room",
    action: "Open room",
    content: [
      field("Name", { name: "name", required: true, placeholder: "release-2", autocapitalize: "none" }),
      field("Purpose", { name: "purpose", placeholder: "What should get done here?" }),
      h("label.check", null, h("input", { type: "checkbox", name: "private" }), "Private: only by invitation"),
    ],
    async submit({ name, purpose, private: hidden }) {
      const room = await api("POST", "/rooms", { name: name.trim(), purpose, private: Boolean(hidden) });
      location.hash = roomLink(room.name);
    },
  });
}

function signOut() {
  return attempt(async () => {
    await call("DELETE", "ui/session");
    sessionStorage.clear();
    announceSession();
    location.replace(location.pathname);
  });
}
