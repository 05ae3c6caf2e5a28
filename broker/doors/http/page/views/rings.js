// A ring that waits for an answer, and ringing someone.

import { api } from "../api.js";
import { h } from "../dom.js";
import { roomLink } from "../format.js";
import { action, dialog, field, toast } from "../widgets.js";

/** @import { Shell } from "../shell.js" */

const RING_SECONDS = 5;

/**
 * @param {Shell} shell
 * @param {Api.Ring} ring
 */
export function ringCard(shell, { id, caller, purpose, room_topic: topic, room_name: name, new_room: isNew }) {
  /** @param {boolean} accept */
  const answer = async (accept) => {
    /** @type {Api.Ring} */
    const answered = await api("POST", `/rings/${id}/answer`, { accept });
    if (answered.answer === "accepted" && answered.room_topic) return shell.go(roomLink(answered.room_topic));
    if (accept) toast(`The ring from ${caller.name} has lapsed.`, "warn");
    await shell.refresh();
  };
  const room = topic ?? name;
  return h("li.ring", { "data-stop": id, tabindex: -1 },
    h("p", null, h("b", null, h("bdi", null, caller.name), " is ringing you"),
      room ? [" into ", h("b", null, h("bdi", null, shell.label(room)))] : ` into ${isNew ? "a new" : "a"} private room`),
    h("p.purpose", { dir: "auto", title: purpose }, purpose),
    h(".buttons", null,
      action("button", "Decline", () => answer(false)),
      !(room && shell.room(room)?.closed) && action("button", "Accept", () => answer(true), { "data-tone": "main" }),
    ),
  );
}

/** @param {Api.Ring} ring */
export const outcome = ({ callee, answer }) => `${callee.name} ${answer === "unreachable" ? "did not answer" : answer} your ring`;

/**
 * What came of a ring of the person's own.
 * @param {Shell} shell
 * @param {Api.Ring} ring
 */
export function outcomeCard(shell, ring) {
  const done = () => shell.change("POST", "/rings/seen-outcomes", { ids: [ring.id] });
  const topic = ring.answer === "accepted" && ring.room_topic;
  return h("li.ring", { "data-stop": ring.id, tabindex: -1 },
    h("p", null, h("b", null, h("bdi", null, outcome(ring)))),
    h("p.purpose", { dir: "auto" }, ring.purpose),
    h(".buttons", null,
      action("button", "Done", done),
      topic && action("button", "Go there", () => Promise.all([shell.go(roomLink(topic)), done()]), { "data-tone": "main" })));
}

/**
 * The rooms that the person can ring someone into, each as its name and its label.
 * @param {Shell} shell
 */
export function roomsToRingInto(shell) {
  const { may_write: mayWrite, some_rooms: someRooms } = shell.session;
  const own = shell.rooms.filter((room) => shell.canWriteIn(room.name)).map(({ name }) => [name, shell.label(name)]);
  return mayWrite && !someRooms ? [["", "A new private room"], ...own] : own;
}

/**
 * @param {Shell} shell
 * @param {Api.Author} who
 */
export function ring(shell, who) {
  dialog({
    title: `Ring ${who.name}`,
    action: "Ring",
    content: [
      field("Purpose", { name: "purpose", required: true }),
      h("label.field", null, "Room", h("select", { name: "room" },
        roomsToRingInto(shell).map(([value, label]) => h("option", { value }, label)))),
    ],
    async submit({ purpose, room }) {
      /** @type {Api.Ring} */
      const rung = await api("POST", "/rings", { who: who.id, purpose, room: room || null, timeout_seconds: RING_SECONDS });
      if (rung.answer === "accepted" && rung.room_topic) shell.go(roomLink(rung.room_topic));
      else if (rung.answer === "deferred") toast(`${who.name} has the ring, and has not answered yet.`);
      else throw new Error(rung.answer === "declined" ? `${who.name} declined.` : `${who.name} cannot be reached.`);
    },
  });
}
