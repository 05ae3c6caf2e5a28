// One entry. Every message has its own avatar, in a margin that no text can reach.

import { download } from "../api.js";
import { h } from "../dom.js";
import { CLAIM_TONES, KINDS, clock, count, guestMark, isAddressedTo, moment, oneLine, roomLink, size } from "../format.js";
import { icon } from "../icons.js";
import { fold, prose } from "./prose.js";
import { redact } from "./room-actions.js";
import { attempt, avatar, chip, copy, iconButton, menu } from "../widgets.js";

/** @import { Child, Part } from "../dom.js" */
/** @import { IconName } from "../icons.js" */
/** @import { Conversation } from "./conversation.js" */
/** @import { Shell } from "../shell.js" */

// Notes that hold a member's words, beside those with a `note` in their data.
const QUOTING = ["review_submitted", "finding_answered", "room_opened", "purpose_changed"];
const EMOJI = ["👍", "✅", "👀", "🎉", "❤️", "🤔", "🚀", "👎"];
/** @type {Record<string, IconName>} */
const NOTE_ICONS = {
  head_moved: "commit",
  room_opened: "hash",
  room_closed: "lock",
  participant_joined: "invite",
  participant_left: "leave",
  finding_resolved: "check",
  task_accepted: "check",
  message_pinned: "pin",
  message_unpinned: "pin",
  purpose_changed: "edit",
  budget_changed: "gauge",
  message_redacted: "trash",
  run_failed: "close",
  run_held: "pause",
  budget_spent: "gauge",
  brake_released: "play",
  room_paused: "pause",
  room_resumed: "play",
};

/**
 * An entry of the open room, with its buttons.
 * @param {Api.Row} row
 * @param {Conversation} room
 * @param {{replies?: number, inThread?: boolean}} place
 * @returns {Part}
 */
export function entryPart(row, room, place) {
  const { entry, reactions, claim, quote } = row;
  if (entry.type !== "message") return [[entry.seq, entry.text], () => note(row, room)];
  const pinned = room.isPinned(entry.seq);
  const names = entry.mentions.map((id) => room.shell.names.get(id));
  const key = [entry.seq, entry.text, entry.refs, reactions, claim?.reason, quote, names, pinned, place, room.writable];
  return [key, () => message(row, room, { ...place, pinned })];
}

/**
 * Who said what, for any view.
 * @param {Api.Row} row
 * @param {Shell} shell
 * @param {{marks?: Child, under?: Child, dated?: boolean}} [extras]
 */
export function said(row, shell, { marks, under, dated } = {}) {
  const { entry, claim } = row;
  const { author } = entry;
  const kind = KINDS[entry.kind];
  const mentioned = new Map(entry.mentions.map((id) => [fold(shell.names.get(id) ?? ""), id === shell.me.id]));
  const addressees = entry.to?.map((id) => (id === shell.me.id ? "you" : shell.names.get(id) ?? "someone"));
  return [
    avatar(author),
    h(".said", null,
      h("header", null,
        h("bdi.author", null, author.name),
        h("span.role", { "data-kind": author.kind }, author.kind),
        author.guest && h("bdi.role", null, guestMark(author)),
        kind?.tone && chip(kind.tone, kind.label),
        addressees && h("bdi.role", null, `to ${addressees.join(", ")}`),
        entry.lane && h("code", null, entry.lane),
        claim && chip(CLAIM_TONES[claim.status], claim.status, { title: claim.reason, "data-outline": true }),
        marks,
        time(entry, dated),
      ),
      entry.type === "message" && entry.in_reply_to && quoteLine(row),
      h(".prose", { dir: "auto", "data-redacted": Boolean(entry.redacted_by) }, entry.type === "message" && !entry.redacted_by ? prose(row.prose, mentioned) : entry.text),
      entry.refs && h(".refs", null, entry.refs.map((id, at) => fileLink(entry.files?.[at] ?? { id }))),
      under,
    ),
  ];
}

/** @type {(entry: Api.Message, dated?: boolean) => HTMLElement} */
const time = ({ sent_at: sentAt, seq, room_topic: topic }, dated) =>
  h("a.when", { href: roomLink(topic, seq), title: `${moment(sentAt)} · #${seq}`, tabindex: dated ? null : -1 },
    h("time", { datetime: new Date(sentAt).toISOString() }, dated ? moment(sentAt) : clock(sentAt)));

/**
 * @param {Api.Row} row
 * @param {Conversation} room
 */
function note({ entry, quote }, { shell, info }) {
  const quotes = (QUOTING.includes(entry.kind) || entry.data?.note) && !entry.redacted_by && !info.read_only;
  return h(".note", { "data-seq": entry.seq, "data-stop": entry.seq, tabindex: -1 },
    icon(NOTE_ICONS[entry.kind] ?? "file"),
    h("p", null,
      h("bdi", null, entry.text),
      entry.kind === "room_opened" && entry.about && h("a", { href: roomLink(entry.about) }, "Go there"),
      quote && h("a", { href: roomLink(entry.room_topic, quote.seq), "aria-label": `Show #${quote.seq}` }, "Show"),
      time(entry),
    ),
    quotes && iconButton("trash", `Redact #${entry.seq}`, () => redact(shell, entry)),
  );
}

/**
 * @param {Api.Row} row
 * @param {Conversation} room
 * @param {{replies?: number, inThread?: boolean, pinned: boolean}} facts
 */
function message(row, room, { replies, inThread, pinned }) {
  const { entry, reactions } = row;
  const { author, seq } = entry;
  const { shell, me, info } = room;
  const readOnly = !room.writable;
  const path = `${room.path}/messages/${seq}`;
  const intact = !entry.redacted_by;
  const reply = () => room.reply({ ...entry, preview: entry.text }, inThread);
  /** @param {Api.Reaction | undefined} reaction */
  const isMine = (reaction) => reaction?.authors.some((each) => each.id === me.id) ?? false;
  /** @param {string} emoji */
  const react = (emoji) =>
    shell.change("POST", `${path}/reactions`, { emoji, remove: isMine(reactions.find((each) => each.emoji === emoji)) });

  const marks = pinned && h("span.role.pinned", null, icon("pin"), "pinned");
  const under = h(".under", null,
    reactions.map((reaction) => h("button.reaction", {
      title: reaction.authors.map((each) => each.name).join(", "),
      "data-key": reaction.emoji,
      "aria-pressed": String(isMine(reaction)),
      disabled: readOnly,
      onclick: () => attempt(() => react(reaction.emoji)),
    }, h("bdi", null, reaction.emoji), " ", h("b", null, reaction.authors.length))),
    replies && h("button.replies", { "data-key": "replies", onclick: () => room.showThread(seq) },
      icon("thread"), count(replies, "reply", "replies")),
  );
  const element = h("article.message", {
    "data-seq": seq,
    "data-stop": seq,
    "data-mentions-me": isAddressedTo(entry, me),
    "aria-label": `${author.name}, ${author.kind}`,
    tabindex: -1,
    onkeydown(event) {
      if (event.key !== "r" || event.target !== element || event.ctrlKey || event.metaKey || readOnly) return;
      event.preventDefault();
      reply();
    },
  }, said(row, shell, { marks, under }));

  const buttons = () => [
    !readOnly && iconButton("reply", "Reply", reply),
    !readOnly && iconButton("smile", "React", ({ currentTarget }) =>
      menu(currentTarget, "emoji", EMOJI.map((emoji) => [null, emoji, () => react(emoji)]))),
    !inThread && iconButton("thread", "Show thread", () => room.showThread(seq)),
    iconButton("more", "More actions", ({ currentTarget }) => menu(currentTarget, "list", [
      ["link", "Copy link", () => copy(new URL(roomLink(entry.room_topic, seq), location.href).href)],
      intact && ["copy", "Copy text", () => copy(entry.text)],
      author.id !== me.id && ["unread", "Mark unread from here", () => room.markUnread(seq)],
      intact && !readOnly && ["pin", pinned ? "Unpin" : "Pin", () => shell.change("POST", `${path}/pin`, { remove: pinned })],
      intact && !info.read_only && ["trash", "Redact", () => redact(shell, entry)],
    ])),
  ];
  // Most messages are never pointed at, and their buttons would be most of the page's nodes.
  const addButtons = () => element.querySelector(".actions") ?? element.append(h(".actions", null, buttons()));
  element.addEventListener("pointerenter", addButtons);
  element.addEventListener("focusin", addButtons);
  // The tap that shows the buttons must not press the one that appears under the finger.
  /** @param {Event} event */
  const isOnButtons = ({ target }) => target instanceof Element && Boolean(target.closest(".actions"));
  let showing = false;
  element.addEventListener("pointerdown", (event) => (showing = event.pointerType !== "mouse" && !isOnButtons(event)));
  element.addEventListener("click", (event) => {
    if (showing && isOnButtons(event)) event.stopPropagation();
    showing = false;
  }, true);
  return element;
}

/** @param {Api.Row} row */
function quoteLine({ quote, entry }) {
  if (!quote) return h("p.quote", null, icon("reply"), h("span", null, "an earlier message"));
  return h("a.quote", { href: roomLink(entry.room_topic, quote.seq), title: "Show the message that this answers" },
    icon("reply"), h("bdi", null, quote.name), h("span", null, oneLine(quote.preview)));
}

/** @param {Pick<Api.File, "id"> & Partial<Api.File>} file */
function fileLink({ id, name, size: bytes }) {
  const href = `api/v1/artifacts/${id}${name ? `?${new URLSearchParams({ name })}` : ""}`;
  /** @param {Event} event */
  const onclick = (event) => {
    event.preventDefault();
    attempt(() => download(href, name ?? id));
  };
  return h("a.artifact", { href, download: name ?? id, title: `Download ${name ?? id}`, onclick },
    icon("file"), name ? h("bdi", null, name) : h("code", null, id.slice(0, 12)), bytes != null && h("small", null, size(bytes)));
}
