// "Needs you": all that waits for the person, each with the means to deal with it in place.

import { ignoreRefusal, roomPath } from "./api.js";
import { Composer } from "./composer.js";
import { arrange, h, put, redraw } from "./dom.js";
import { findingCard } from "./finding.js";
import { count, roomLink, roomName } from "./format.js";
import { icon } from "./icons.js";
import { fetchRow } from "./log.js";
import { said } from "./message.js";
import { ringCard } from "./rings.js";
import { joinButtons, stoppedNotice } from "./room-actions.js";
import { taskActions, whose } from "./tasks.js";
import { action, attempt, chip, empty } from "./widgets.js";

/** @import { Child, Part } from "./dom.js" */
/** @import { Shell } from "./shell.js" */

const QUOTES_MS = 10_000;

export class NeedsView {
  title = "Needs you";
  address = "#/needs";
  #shell;
  /** @type {Map<string, Api.Row | undefined>} The messages in full: the station lists only their starts. */
  #rows = new Map();
  /** @type {Map<string, Composer>} */
  #composers = new Map();
  #quotesAt = Date.now();
  #summary = h("p");
  #notify = h("button.button", { onclick: () => attempt(() => this.#toggleNotifications()) });
  #sections = new Map(
    ["Not sent yet", "Rings", "Out of budget", "Questions", "Tasks", "Mentions", "Findings", "Invitations", "Open to anyone"]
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

  async refresh() {
    const { mentions, questions, tasks, owed } = this.#shell.pending;
    const items = [...mentions, ...questions, ...tasks, ...owed.filter((item) => item.state === "declined")];
    const wanted = new Map(items.map((item) => [keyOf(item), item]));
    for (const known of [this.#rows, this.#composers]) for (const key of known.keys()) if (!wanted.has(key)) known.delete(key);
    // What a message quotes may have been redacted since.
    const stale = Date.now() - this.#quotesAt > QUOTES_MS;
    if (stale) this.#quotesAt = Date.now();
    await Promise.all([...wanted].filter(([key]) => !this.#rows.has(key) || (stale && this.#rows.get(key)?.quote)).map(([key, item]) =>
      fetchRow(roomName(item.room_topic), item.seq).then((row) => this.#rows.set(key, row), ignoreRefusal)));
  }

  draw() {
    const shell = this.#shell;
    const { needs, outbox, notifications, pending: { left_out: leftOut } } = shell;
    /** @type {(items: Api.Item[], mention?: boolean) => Part[]} */
    const messages = (items, mention = false) => items.flatMap((item) => this.#message(item, mention));
    /** @type {(findings: Api.Finding[]) => Part[]} */
    const findings = (list) => list.map((each) => [each, () => findingCard(shell, each, this.#where(each.room_topic))]);
    /** @type {Part[][]} */
    const parts = [
      outbox.sends.map((send, _, sends) => [[send, sends.map((each) => each.refusal)], () => {
        const item = outbox.item(send);
        item.prepend(this.#where(send.room));
        return item;
      }]),
      needs.rings.map((ring) => [ring.id, () => ringCard(shell, ring)]),
      needs.stopped.map((room) => [[room.name, room.brake?.budget], () => this.#room(room, h(".notice", null, stoppedNotice(shell, room)))]),
      messages(needs.questions),
      messages(needs.tasks),
      messages(needs.mentions, true),
      findings(needs.findings),
      needs.invitations.map((room) => [[room.name, room.purpose], () => this.#room(room, joinButtons(shell, room))]),
      [...messages(needs.open), ...findings(needs.openFindings)],
    ];
    [...this.#sections.values()].forEach((list, at) => arrange(list, parts[at]));
    const { length } = needs.alerts;
    const more = ["mentions", "questions", "tasks", "findings"].reduce((sum, list) => sum + (leftOut[list] ?? 0), 0);
    this.#clear.hidden = length > 0;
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
    const composer = this.#composers.get(keyOf(item)) ?? new Composer(shell, {
      room: roomName(topic),
      place: `reply ${item.message_id}`,
      label: `Reply to ${item.author.name}`,
      under: item,
      people: () => shell.present(shell.agents),
      onSend: done,
    });
    this.#composers.set(keyOf(item), composer);
    composer.offer([{ target: item, waiting }]);

    return [[[item, row.quote, writable, mention], () => {
      const foot = h(".foot");
      const reply = action("button", "Reply", () => {
        put(foot, composer.element);
        reply.hidden = true;
        composer.focus();
      });
      reply.hidden = !writable || composer.begun || (kind === "question_asked" && !mention);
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
