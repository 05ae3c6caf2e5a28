// The views and rooms, rings that wait for an answer, and who is signed in.

import { call, connection } from "./api.js";
import { all, h, redraw } from "./dom.js";
import { allTyped } from "./room/drafts.js";
import { announceSession } from "./feed.js";
import { roomLink } from "./format.js";
import { icon } from "./icons.js";
import { ringCard } from "./views/rings.js";
import { newRoom, roomIcon } from "./room/room-actions.js";
import { forgetAll } from "./stored.js";
import { switchTheme } from "./theme.js";
import { attempt, avatar, confirm, iconButton } from "./widgets.js";

/** @import { IconName } from "./icons.js" */
/** @import { Shell } from "./shell.js" */
/** @typedef {{href: string, picture: IconName, label: string, about?: string, unread?: number, calling?: number}} Place */

const RINGS_SHOWN = 2;
/** @type {[string, (room: Api.RoomInfo) => boolean][]} */
const GROUPS = [
  ["Your rooms", (room) => room.name === "lobby" || (room.joined && !room.closed)],
  ["Invitations", (room) => room.invited && !room.closed],
  ["Other rooms", (room) => !room.closed],
  ["Closed", (room) => room.joined],
];

export class Sidebar {
  #shell;
  #views = h("ul.views");
  #list = h(".room-list");
  // Below the rooms, so that a ring never moves a link from under the pointer.
  #rings = h("ul.rings", { "aria-label": "Rings", "aria-live": "polite" });
  #footer = h("footer");

  /** @param {Shell} shell */
  constructor(shell) {
    this.#shell = shell;
    const logo = h("img", { src: "static/icon.svg", alt: "", width: 26, height: 26 });
    const brand = h("header", null, logo, h("b", null, "station"),
      shell.session.may_write && iconButton("plus", "New room", () => newRoom(shell)));
    this.element = h("nav.sidebar", { "aria-label": "Rooms", tabindex: -1 }, brand, this.#views, this.#list, this.#rings, this.#footer);
  }

  draw() {
    const shell = this.#shell;
    const { rooms, needs, session, view } = shell;
    const here = view?.address;
    /** @type {Place[]} */
    const views = [
      { href: "#/needs", picture: "inbox", label: "Needs you", calling: needs.count },
      { href: "#/search", picture: "search", label: "Search" },
      { href: "#/agents", picture: "people", label: "Agents" },
    ];
    redraw(this.#views, [views, here], () => views.map((each) => h("li", null, place(each, here))));

    const groups = GROUPS.map(([title]) => ({ title, places: /** @type {Place[]} */ ([]) }));
    for (const room of rooms.toSorted(byName)) {
      groups[GROUPS.findIndex(([, holds]) => holds(room))]?.places.push({
        href: roomLink(room.name),
        picture: roomIcon(room),
        label: shell.label(room.name),
        about: room.purpose,
        unread: room.unread,
        calling: needs.inRoom(room),
      });
    }
    const rings = here === "#/needs" ? [] : needs.rings.slice(0, RINGS_SHOWN);
    redraw(this.#list, [groups, here], () => groups.map(({ title, places }) => places.length > 0 && [
      h("h2", null, title),
      h("ul", null, places.map((each) => h("li", null, place(each, here)))),
    ]));
    redraw(this.#rings, rings, () => rings.map((ring) => ringCard(shell, ring)));
    redraw(this.#footer, here === "#/station", () => [
      place({ href: "#/station", picture: "pulse", label: session.owner ? "Console" : "Teams" }, here),
      h(".me", null,
        avatar(session.me),
        h("bdi", null, session.me.name),
        iconButton("theme", "Switch between light and dark", switchTheme),
        iconButton("leave", "Sign out", () => this.#signOut()),
      ),
    ]);
  }

  focus() {
    (all(this.element, "[aria-current]")[0] ?? all(this.element, "a")[0])?.focus();
  }

  /** @param {number} by */
  step(by) {
    const places = all(this.element, "a.place");
    const at = places.findIndex((each) => each.hasAttribute("aria-current"));
    places.at((at + by) % places.length)?.click();
  }

  #signOut() {
    if (!this.#shell.outbox.sends.length && !allTyped(this.#shell).length) attempt(signOut);
    else confirm("Sign out?", "Messages of yours have not been sent yet, and would be discarded.", "Sign out", signOut);
  }
}

/** @type {(a: Api.RoomInfo, b: Api.RoomInfo) => number} */
const byName = (a, b) => Number(b.name === "lobby") - Number(a.name === "lobby") || a.name.localeCompare(b.name);

/**
 * @param {Place} place
 * @param {string | undefined} here
 */
function place({ href, picture, label, about, unread = 0, calling = 0 }, here) {
  const attributes = {
    href,
    title: about,
    "data-key": href,
    "data-unread": unread + calling > 0,
    "aria-current": href === here && "page",
  };
  /** @type {(number: number, what: string) => import("./dom.js").Child} */
  const figure = (number, what) => [number > 999 ? "999+" : number, h("span.unseen", null, ` ${what}`)];
  return h("a.place", attributes,
    icon(picture),
    h("span", null, label),
    unread > 0 && h("small.unread", null, figure(unread, "unread")),
    calling > 0 && h("b.badge", { "data-calling": true }, figure(calling, "for you")),
  );
}

async function signOut() {
  // The station ends the session's stream at once. That is no news, and must not reload the page yet.
  /** @param {Event} event */
  const expected = (event) => event.stopImmediatePropagation();
  connection.addEventListener("signed-out", expected, true);
  await call("DELETE", "ui/session").catch((error) => {
    connection.removeEventListener("signed-out", expected, true);
    throw error;
  });
  forgetAll();
  announceSession();
  location.replace(location.pathname);
}
