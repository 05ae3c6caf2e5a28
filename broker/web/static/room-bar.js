// The bar above a conversation, and what can be done to the room as a whole.

import { api } from "./api.js";
import { h } from "./dom.js";
import { roomLabel } from "./format.js";
import { icon } from "./icons.js";
import { dialog, field, iconButton, menu, toast } from "./widgets.js";

export function roomBar(room, shell) {
  const { info } = room;
  const lobby = room.name === "lobby";
  return [
    shell.roomsButton(),
    h(".naming", null,
      h("h1", null,
        icon(lobby ? "home" : info?.private ? "lock" : "hash"),
        h("bdi", { title: info?.topic }, roomLabel(room.name)),
        info?.closed && h("span.chip", { "data-tone": "plain" }, "Closed"),
      ),
      h("p", { dir: "auto", title: info?.purpose }, info?.purpose),
    ),
    info?.head && h("span.head", { title: `The room works on commit ${info.head}` }, icon("commit"), h("code", null, info.head.slice(0, 7))),
    info?.joined && [
      iconButton("more", "Room actions", ({ currentTarget }) => menu(currentTarget, "list", choices(room, shell))),
      iconButton("panel", "Members and open work", () => room.showPanel(), { "data-key": "panel" }),
    ],
  ];
}

function choices(room, shell) {
  const ordinary = room.name !== "lobby";
  const open = ordinary && !room.info.closed;
  return [
    open && [[icon("invite"), "Invite someone"], () => invite(room, shell.agents)],
    [[icon("file"), "Save the transcript"], () => saveTranscript(room)],
    ordinary && [[icon("leave"), "Leave the room"], () => room.confirm(
      "Leave this room?", "Your lanes are released. Coming back to a private room takes an invitation.",
      "Leave", "POST", "/leave")],
    open && [[icon("lock"), "Close the room"], () => room.confirm(
      "Close this room?", "It stays readable, but nobody can write in it again, and every wait in it ends.",
      "Close room", "POST", "/close")],
  ].filter(Boolean);
}

function invite(room, agents) {
  const inside = new Set(room.people().map((who) => who.id));
  const outside = agents.filter((who) => !inside.has(who.id));
  dialog({
    title: "Invite someone",
    action: "Invite",
    content: [
      field("Name", { name: "who", required: true, list: "known", autocapitalize: "none" }),
      h("datalist", { id: "known" }, outside.map((who) => h("option", { value: who.name }))),
    ],
    async submit({ who }) {
      await api("POST", `${room.path}/invitations`, { who: who.trim() });
      toast(`${who} can join now.`);
    },
  });
}

function saveTranscript(room) {
  h("a", { href: `api/v1${room.path}/transcript`, download: `${room.name}.md` }).click();
}
