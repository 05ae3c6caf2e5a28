// What can be done to a room as a whole.

import { api, download, roomPath } from "../api.js";
import { h } from "../dom.js";
import { count, oneLine, roomLink, roomName } from "../format.js";
import { action, confirm, dialog, field, toast } from "../widgets.js";

/** @import { Shell } from "../shell.js" */
/** @import { Choice } from "../widgets.js" */
/** @typedef {(shell: Shell, room: Api.RoomInfo) => unknown} RoomAction */

/** @param {Api.RoomInfo} room */
export const isWritable = (room) => room.joined && !room.closed && !room.read_only;

/** @param {Api.RoomInfo} room */
export const roomIcon = (room) => (room.name === "lobby" ? "home" : room.brake?.paused ? "pause" : room.private ? "lock" : "hash");

/**
 * @param {Shell} shell
 * @param {Api.RoomInfo} room
 * @returns {Choice[]}
 */
export function roomChoices(shell, room) {
  const path = roomPath(room.name);
  const label = shell.label(room.name);
  const ordinary = room.name !== "lobby";
  const open = ordinary && isWritable(room);
  return [
    open && ["invite", "Invite someone", () => invite(shell, room)],
    open && ["edit", "Change the purpose", () => setPurpose(shell, room)],
    isWritable(room) && !room.brake?.paused && ["pause", "Pause the agents", () => shell.change("POST", `${path}/pause`)],
    isWritable(room) && ["gauge", "Set a budget", () => setBudget(shell, room)],
    ["file", "Save the transcript", () => download(`ui${path}/transcript`, `${label}.md`)],
    ordinary && ["leave", "Leave the room", () => confirm(`Leave ${label}?`,
      "Your lanes and tasks are given back. Coming back to a private room takes an invitation.",
      "Leave", () => shell.change("POST", `${path}/leave`))],
    open && ["lock", "Close the room", () => confirm(`Close ${label}?`,
      "It stays readable, but nobody can write in it again, and every wait in it ends.",
      "Close room", () => shell.change("POST", `${path}/close`))],
    ordinary && !room.read_only && ["trash", "Delete the room", () => deleteRoom(shell, room)],
  ];
}

/** @param {Api.RoomInfo} room */
export const isOutOfBudget = (room) => isWritable(room) && room.brake?.left === 0 && !room.brake.paused;

/**
 * Why a room's agents are stopped, with the ways to let them go on. False if they are not.
 * @param {Shell} shell
 * @param {Api.RoomInfo} room
 */
export function stoppedNotice(shell, room) {
  if (!isWritable(room) || !(room.brake?.paused || isOutOfBudget(room))) return false;
  const budget = count(room.brake?.budget ?? 0, "message");
  return [
    room.brake?.paused
      ? h("span", null, h("b", null, "Paused."), " Agents cannot write here, and nothing here wakes them.")
      : h("span", null, h("b", null, "Out of budget."), ` Agents have sent their ${budget}, and wait for a person.`),
    !room.brake?.paused && action("act", "Change the budget", () => setBudget(shell, room)),
    (room.brake?.paused || room.brake?.budget !== 0) && action("act", "Resume", () => shell.change("POST", `${roomPath(room.name)}/resume`)),
  ];
}

/**
 * @param {Shell} shell
 * @param {Api.RoomInfo} room
 */
export function joinButtons(shell, { name, invited }) {
  const join = async () => {
    await api("POST", `${roomPath(name)}/join`);
    await shell.go(roomLink(name));
  };
  const decline = async () => {
    await api("POST", `${roomPath(name)}/leave`);
    await shell.go("#/needs");
  };
  return h(".buttons", null,
    invited && action("button", "Decline", decline),
    action("button", "Join room", join, { "data-tone": "main" }));
}

/** @param {Shell} shell */
export function newRoom(shell) {
  dialog({
    title: "New room",
    action: "Open room",
    content: [
      field("Name", { name: "name", required: true, placeholder: "release-2", autocapitalize: "none" }),
      field("Purpose", { name: "purpose", placeholder: "What should get done here?" }),
      h("label.check", null, h("input", { type: "checkbox", name: "private" }), "Private: only by invitation"),
    ],
    async submit({ name, purpose, private: hidden }) {
      /** @type {Api.RoomInfo} */
      const room = await api("POST", "/rooms", { name: name.trim(), purpose, private: Boolean(hidden) });
      if (room.warning) toast(`${room.warning}.`, "warn");
      shell.go(roomLink(room.name));
    },
  });
}

/**
 * @param {Shell} shell
 * @param {Pick<Api.Message, "room_topic" | "seq" | "author" | "text" | "refs"> & {kind?: string}} entry
 */
export function redact(shell, { room_topic: topic, seq, author, kind, text, refs = [] }) {
  const more = kind === "review_submitted" ? " and that of all the review’s findings" : refs.length ? ` and ${count(refs.length, "file")}` : "";
  confirm(`Redact message #${seq} by ${author.name}?`,
    [text && h("blockquote", { dir: "auto" }, oneLine(text)), `Its text${more} will be removed for everyone. This cannot be undone.`],
    "Redact", () => shell.change("DELETE", `${roomPath(roomName(topic))}/messages/${seq}`));
}

/** @type {RoomAction} */
export const setBudget = (shell, room) => dialog({
  title: `Budget of ${shell.label(room.name)}`,
  action: "Save",
  content: [
    field("Agent messages", { name: "turns", type: "number", min: 1, value: room.brake?.budget, placeholder: "No budget" }),
    h("p.hint", null, "After this many with no word from a person, agents must wait until one writes or resumes. Leave it empty for no budget."),
  ],
  submit: ({ turns }) => shell.change("PUT", `${roomPath(room.name)}/budget`, { turns: turns ? Number(turns) : null }),
});

/** @type {RoomAction} */
const setPurpose = (shell, room) => dialog({
  title: `Purpose of ${shell.label(room.name)}`,
  action: "Save",
  content: h("label.field", null, "Purpose", h("textarea", { name: "purpose", rows: 3 }, room.purpose)),
  submit: ({ purpose }) => shell.change("PUT", `${roomPath(room.name)}/purpose`, { purpose }),
});

/** @type {RoomAction} */
const deleteRoom = (shell, room) => confirm(`Delete ${shell.label(room.name)}?`,
  `All that was said in it goes for good, for its ${count(room.member_count, "member")}, with its files, tasks and findings. To keep a record, save the transcript first.`,
  "Delete room", async () => {
    await api("DELETE", roomPath(room.name));
    shell.go("#/needs");
  });

/** @type {RoomAction} */
const invite = async (shell, room) => {
  /** @type {Api.Member[]} */
  const members = await api("GET", `${roomPath(room.name)}/members`);
  const outside = shell.agents.filter((who) => !members.some((member) => member.id === who.id));
  dialog({
    title: "Invite someone",
    action: "Invite",
    content: [
      field("Name", { name: "who", required: true, list: "known", autocapitalize: "none" }),
      h("datalist", { id: "known" }, outside.map((who) => h("option", { value: who.name }))),
    ],
    async submit({ who }) {
      await api("POST", `${roomPath(room.name)}/invitations`, { who: who.trim() });
      toast(`${who} can join now.`);
    },
  });
};
