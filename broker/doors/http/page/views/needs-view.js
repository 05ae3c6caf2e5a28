// "Needs you": all that waits for the person, each with the means to deal with it in place.

import { ignoreRefusal, roomPath } from "../api.js";
import { Composer } from "../room/composer.js";
import { arrange, h, keepingFocus, put, redraw } from "../dom.js";
import { allTyped, strandedDraft } from "../room/drafts.js";
import { findingCard } from "../room/finding.js";
import { count, roomLink, roomName } from "../format.js";
import { icon } from "../icons.js";
import { fetchRow } from "../room/log.js";
import { said } from "../room/message.js";
import { troubleLink } from "../console/trouble.js";
import { outcomeCard, ringCard } from "./rings.js";
import { joinButtons, stoppedNotice } from "../room/room-actions.js";
import { taskActions, whose } from "../room/tasks.js";
import { action, attempt, chip, empty } from "../widgets.js";

/** @import { Child, Part } from "../dom.js" */
/** @import { Shell } from "../shell.js" */

const QUOTES_MS = 10_000;

export class NeedsView {
  title = "Needs you";
  address = "#/needs";
  #shell;
  /** @type {Map<string, Api.Row | undefined>} The messages in full: the station lists only their starts. */
  #rows = new Map();
  /** @type {Map<string, {composer: Composer, item: Api.Item}>} By `message_id`. */
  #replies = new Map();
  #quotesAt = Date.now();
  #summary = h("p");
  #notify = h("button.button", { onclick: () => attempt(() => this.#toggleNotifications()) });
  #sections = new Map(
    ["Not sent yet", "Rings", "Trouble", "Out of budget", "Questions", "Tasks", "Mentions", "Findings", "Invitations", "Your drafts", "Open to anyone"]
      .map((title) => [title, h("ul")]));
  #clear = empty("Nothing needs you", h("p", null, "Mentions, questions, tasks, findings, rings and invitations from all your rooms gather here."));
  #more = h("p.hint");

  /** @param {Shell} shell */
  constructor(shell) {
    this.#shell = shell;
    const sections = [...this.#sections].map(([title, list]) => h("section", { "aria-label": title }, h("h2", null, title), list));
    this.element = h(".column", null,
      h("header.bar", null, shell.bar("inbox", this.title, this.#summary, "Notification" in window && this.#notify)),
      h(".sheet", { tabindex: -1 }, h(".needs", null, this.#clear, sections, this.#more)));
  }

  #listed() {
    const { mentions, questions, tasks, owed } = this.#shell.pending;
    return [...mentions, ...questions, ...tasks, ...owed.filter((item) => item.state === "declined")];
  }

  async refresh() {
    const items = this.#listed();
    const wanted = new Map([...items, ...this.#begun()].map((item) => [keyOf(item), item]));
    for (const key of this.#rows.keys()) if (!wanted.has(key)) this.#rows.delete(key);
    for (const [id, { item }] of this.#replies) if (!wanted.has(keyOf(item))) this.#replies.delete(id);
    // What a message quotes may have been redacted since.
    const stale = Date.now() - this.#quotesAt > QUOTES_MS;
    if (stale) this.#quotesAt = Date.now();
    await Promise.all([...wanted].filter(([key, item]) => !this.#rows.has(key) || (stale && this.#rows.get(key)?.quote) || !items.includes(item)).map(([key, item]) =>
      fetchRow(roomName(item.room_topic), item.seq).then((row) => this.#rows.set(key, row), ignoreRefusal)));
  }

  // A card may move to another list while the person types in it.
  draw() {
    keepingFocus(this.element, () => this.#draw());
  }

  // What is being replied to, and waits no longer.
  #begun() {
    const listed = this.#listed().map((item) => item.message_id);
    return [...this.#replies.values()]
      .filter(({ composer, item }) => composer.begun && !listed.includes(item.message_id) && this.#shell.canWriteIn(item.room_topic))
      .map(({ item }) => item);
  }

  #draw() {
    const shell = this.#shell;
    const { needs, outbox, notifications, pending: { left_out: leftOut } } = shell;
    /** @type {(items: Api.Item[], mention?: boolean) => Part[]} */
    const messages = (items, mention = false) => items.flatMap((item) => this.#message(item, mention));
    /** @type {(findings: Api.Finding[]) => Part[]} */
    const findings = (list) => list.map((each) => [each, () => findingCard(shell, each, this.#where(each.room_topic))]);
    /** @type {Part[][]} */
    const parts = [
      outbox.sends.map((send, _, sends) => [[send, sends.map((each) => each.refusal)], () => this.#placed(send.room, outbox.item(send))]),
      [...needs.rings, ...needs.outcomes].map((ring) => [ring, () => (ring.answer === "deferred" ? ringCard : outcomeCard)(shell, ring)]),
      needs.trouble.map((each) => [each, () => this.#trouble(each)]),
      needs.stopped.map((room) => [[room.name, room.brake?.budget], () => this.#room(room, h(".notice", null, stoppedNotice(shell, room)))]),
      messages(needs.questions),
      messages(needs.tasks),
      messages(needs.mentions, true),
      findings(needs.findings),
      needs.invitations.map((room) => [[room.name, room.purpose], () => this.#room(room, joinButtons(shell, room))]),
      messages(this.#begun()),
      [...messages(needs.open), ...findings(needs.openFindings)],
    ];
    parts[parts.length - 2].push(...allTyped(shell)
      .filter(({ room, place }) => !shell.canWriteIn(room) || (place.startsWith("reply ") && !this.#replies.has(place.slice("reply ".length))))
      .map((typed) => /** @type {Part} */ ([typed, () => this.#placed(typed.room, strandedDraft(shell, typed))])));
    [...this.#sections.values()].forEach((list, at) => arrange(list, parts[at]));
    const length = needs.count;
    const more = ["mentions", "questions", "tasks", "findings"].reduce((sum, list) => sum + (leftOut[list] ?? 0), 0);
    this.#clear.hidden = length > 0 || shell.offline;
    this.#summary.textContent = length ? `${count(length, "thing")}, in all your rooms` : "";
    this.#more.textContent = more ? `At least ${more} more will show as these are dealt with.` : "";
    this.#notify.ariaPressed = String(notifications.on);
    redraw(this.#notify, notifications.on, () => [icon("bell"), notifications.on ? "Notifying" : "Notify me"]);
  }

  async #toggleNotifications() {
    await this.#shell.notifications.toggle();
    this.draw();
  }

  /** @type {(topic: string, seq?: number) => HTMLElement} */
  #where = (topic, seq) => h("a.where", { href: roomLink(topic, seq), "data-key": "where" }, icon("hash"), h("bdi", null, this.#shell.label(topic)));

  /** @param {Api.Trouble} trouble */
  #trouble(trouble) {
    const { dismissed } = this.#shell;
    const dismiss = () => {
      dismissed.value = [...dismissed.value, trouble.problem];
      this.#shell.draw();
    };
    return h("li.need.trouble", { "data-stop": trouble.problem, tabindex: -1 },
      chip("bad", trouble.state), h("a", { href: troubleLink(trouble), "data-key": "show" }, h("bdi", null, trouble.problem)), action("button", "Dismiss", dismiss));
  }

  /** @type {(room: string, item: HTMLElement) => HTMLElement} */
  #placed = (room, item) => {
    item.prepend(this.#where(room));
    return item;
  };

  /** @type {(room: Api.RoomInfo, actions: Child) => HTMLElement} */
  #room = (room, actions) => h("li.need", { "data-stop": room.name, tabindex: -1 },
    this.#where(room.name), room.purpose && h("p.hint", { dir: "auto" }, room.purpose), actions);

  /**
   * @param {Api.Item} item
   * @param {boolean} mention
   * @returns {Part[]}
   */
  #message(item, mention) {
    const shell = this.#shell;
    const { room_topic: topic, seq, kind, state } = item;
    const row = this.#rows.get(keyOf(item));
    if (!row) return [];
    const done = () => shell.change("POST", `${roomPath(roomName(topic))}/shown`, { seqs: [seq] });
    const writable = shell.canWriteIn(topic);
    const waiting = shell.isWaitingOn(item);
    const composer = this.#replies.get(item.message_id)?.composer ?? new Composer(shell, {
      room: roomName(topic),
      place: `reply ${item.message_id}`,
      label: `Reply to ${item.author.name}`,
      under: item,
      people: () => shell.present(shell.agents),
      onSend: done,
    });
    this.#replies.set(item.message_id, { composer, item });
    composer.offer([{ target: item, waiting }]);

    return [[[item, row.entry.text, row.quote, writable, mention], () => {
      const foot = h(".foot");
      const reply = action("button", "Reply", () => {
        put(foot, composer.element);
        reply.hidden = true;
        composer.focus();
      });
      reply.hidden = !writable || composer.begun || composer.element.isConnected || (kind === "question_asked" && !mention);
      if (writable && reply.hidden) put(foot, composer.element);
      const marks = state && [chip(state === "declined" ? "bad" : "plain", state), h("bdi.role", null, whose(item))];
      const element = h("li.need", { "data-stop": item.message_id, tabindex: -1 },
        this.#where(topic, seq),
        h("article.message", { "aria-label": `${item.author.name}, ${item.author.kind}` }, said(row, shell, { marks, dated: true })),
        foot,
        h(".buttons", null, reply, state && taskActions(shell, item, "button"), mention && action("button", "Done", done)));
      composer.takeDrops(element);
      return element;
    }]];
  }
}

// With the preview, which a redaction changes.
/** @param {Api.Item} item */
const keyOf = (item) => `${item.room_topic} ${item.message_id} ${item.preview}`;
