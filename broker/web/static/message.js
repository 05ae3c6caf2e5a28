// One entry. Every message has its own avatar, in a margin that no text can reach.

import { h, put, redraw } from "./dom.js";
import { CLAIM_TONES, KINDS, clock, count, moment, oneLine, roomLink } from "./format.js";
import { icon } from "./icons.js";
import { fold, prose } from "./prose.js";
import { avatar, copy, iconButton, menu } from "./widgets.js";

const EMOJI = ["👍", "✅", "👀", "🎉", "❤️", "🤔", "🚀", "👎"];
const NOTE_ICONS = {
  head_moved: "commit",
  room_opened: "hash",
  room_closed: "lock",
  participant_joined: "invite",
  participant_left: "leave",
  finding_resolved: "check",
};

// Returns the element, and a function that brings its changing parts up to date.
export function drawEntry(entry, room) {
  return entry.type === "message" ? message(entry, room) : { element: note(entry), update() {} };
}

function time({ sent_at, seq }) {
  const attributes = { datetime: new Date(sent_at).toISOString(), title: `${moment(sent_at)} · seq ${seq}` };
  return h("time", attributes, clock(sent_at));
}

function note(entry) {
  const announces = entry.kind === "room_opened" && entry.about;
  return h(".note", { "data-seq": entry.seq, tabindex: -1 },
    icon(NOTE_ICONS[entry.kind] ?? "file"),
    h("p", null,
      h("bdi", null, entry.text),
      announces && h("a", { href: roomLink(entry.about) }, "Go there"),
      time(entry),
    ),
  );
}

function message(entry, room) {
  const { author, message_id: id } = entry;
  const kind = KINDS[entry.kind] ?? { label: entry.kind, tone: "plain" };
  const status = h("span.status");
  const text = h(".prose", { dir: "auto" });
  const footer = h(".under");
  const pick = ({ currentTarget }) =>
    menu(currentTarget, "emoji", EMOJI.map((emoji) => [emoji, () => room.react(entry, emoji)]));
  const attributes = {
    "data-seq": entry.seq,
    "data-mentions-me": entry.mentions.includes(room.me.id),
    "aria-label": `${author.name}, ${author.kind}`,
    tabindex: -1,
    onkeydown: (event) => {
      if (event.key !== "r" || event.target !== element || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      room.reply(entry);
    },
  };
  const element = h("article.message", attributes,
    avatar(author),
    h(".said", null,
      h("header", null,
        h("bdi.author", null, author.name),
        h("span.role", { "data-kind": author.kind }, author.kind),
        kind.tone && h("span.chip", { "data-tone": kind.tone }, kind.label),
        entry.lane && h("code", null, entry.lane),
        status,
        time(entry),
      ),
      entry.in_reply_to && quote(entry, room),
      text,
      entry.refs && h(".refs", null, entry.refs.map(artifact)),
      footer,
    ),
    h(".actions", null,
      iconButton("reply", "Reply", () => room.reply(entry)),
      iconButton("smile", "React", pick),
      iconButton("thread", "Show thread", () => room.showThread(entry)),
      iconButton("copy", "Copy text", () => copy(entry.text)),
    ),
  );

  function update() {
    const names = entry.mentions.filter((each) => room.names.has(each))
      .map((each) => [fold(room.names.get(each)), each === room.me.id]);
    redraw(text, names, () => prose(entry.prose, new Map(names)));
    const claim = room.overview?.claims.find((each) => each.message_id === id);
    redraw(status, claim?.reason ?? null, () =>
      claim && h("span.chip.outline", { "data-tone": CLAIM_TONES[claim.status], title: claim.reason }, claim.status));
    const replies = entry.replies.length;
    redraw(footer, [[...entry.reactions], replies], () => [
      [...entry.reactions].map(([emoji, authors]) => reaction(entry, emoji, authors, room)),
      replies > 0 && h("button.replies", { "data-key": "replies", onclick: () => room.showThread(entry) },
        icon("thread"), count(replies, "reply", "replies")),
    ]);
  }

  return { element, update };
}

function quote(entry, room) {
  const line = h("button.quote", { title: "Show the message that this answers" }, icon("reply"), "…");
  room.log.find(entry.in_reply_to).then((parent) => {
    if (!parent) return put(line, icon("reply"), h("span", null, "an earlier message"));
    put(line, icon("reply"), h("bdi", null, parent.author.name), h("span", null, oneLine(parent.text)));
    line.onclick = () => room.reveal(parent.seq);
  });
  return line;
}

function artifact(id) {
  const attributes = { href: `api/v1/artifacts/${id}`, download: id, title: `Download ${id}` };
  return h("a.artifact", attributes, icon("file"), h("code", null, id.slice(0, 12)), icon("down"));
}

function reaction(entry, emoji, authors, room) {
  const attributes = {
    title: authors.map((author) => author.name).join(", "),
    "data-key": emoji,
    "aria-pressed": String(authors.some((author) => author.id === room.me.id)),
    onclick: () => room.react(entry, emoji),
  };
  return h("button.reaction", attributes, h("bdi", null, emoji), h("b", null, authors.length));
}
