// A room that the person is in: it holds the state, and does what its parts ask for.

import { api, roomPath } from "../api.js";
import { Composer } from "./composer.js";
import { all, h, redraw } from "../dom.js";
import { allTyped, strandedDraft } from "./drafts.js";
import { isAddressedTo, roomLink } from "../format.js";
import { Log } from "./log.js";
import { Panel } from "./panel.js";
import { Reading } from "./reading.js";
import { isWritable, newRoom, stoppedNotice } from "./room-actions.js";
import { Thread } from "./thread.js";
import { Timeline } from "./timeline.js";
import { attempt, command, empty, toast } from "../widgets.js";

/** @import { Ask, Target } from "./composer.js" */
/** @import { Shell } from "../shell.js" */

const wide = matchMedia("(min-width: 1100px)");
// Renewing a lane, like moving about the lobby, writes no entry.
const OVERVIEW_MS = 3500;

export class Conversation {
  /** @type {Api.Overview | undefined} */
  overview;
  /** @type {Thread | null} */
  thread = null;
  #overviewAt = 0;
  #frame;
  #stopped = h(".notice.stopped", { role: "note" });
  #sends = h("ul.sends", { "aria-label": "Not sent yet" });
  #foot = h(".foot", { tabindex: -1 });

  /**
   * @param {Shell} shell
   * @param {Api.RoomInfo} info
   * @param {HTMLElement} frame Around both the conversation and its panel.
   */
  constructor(shell, info, frame) {
    this.shell = shell;
    this.me = shell.me;
    this.info = info;
    this.path = roomPath(info.name);
    this.#frame = frame;
    this.log = new Log(info);
    this.reading = new Reading(shell, info);
    this.timeline = new Timeline(this);
    this.panel = new Panel(this);
    this.composer = new Composer(shell, {
      room: info.name,
      place: "room",
      label: "Message",
      placeholder: `Message ${shell.label(info.name)}`,
      people: () => this.people(),
      onSend: () => (this.info.unread && !this.timeline.following
        ? toast("It goes to the end of the room. Your place here is kept.")
        : this.timeline.toEnd()),
    });
    this.element = h(".conversation", null, this.#stopped, this.timeline.element, this.#sends, this.#foot);
    this.composer.takeDrops(this.element);
    frame.toggleAttribute("data-panel", wide.matches && localStorage.panel !== "hidden");
  }

  // Fetches what `begin` will show: the entry `seq`, or else where reading stopped.
  /** @param {number} [seq] */
  load(seq) {
    return Promise.all([this.#loadWork(), this.log.open(seq ?? (this.info.unread ? this.reading.position + 1 : undefined))]);
  }

  /** @param {number} [seq] */
  async begin(seq) {
    this.#drawAround();
    if (seq) return this.reveal(seq);
    await this.timeline.toFirstUnread();
    if (!document.querySelector("dialog")) this.composer.focusUnlessTouch();
  }

  /** @param {Api.RoomInfo} info */
  async refresh(info) {
    const stale = this.panel.isBehind || info.last_seq !== this.overview?.room.last_seq || Date.now() - this.#overviewAt > OVERVIEW_MS;
    const [news] = await Promise.all([this.log.catchUp(info.last_seq, () => this.timeline.following), stale && this.#loadWork()]);
    this.info = info;
    this.reading.update(info);
    this.composer.hear(news);
    await this.thread?.hear(news);
  }

  draw() {
    this.#drawAround();
    this.timeline.draw();
  }

  get writable() {
    return isWritable(this.info);
  }

  people() {
    return this.shell.present(this.overview?.members ?? []);
  }

  /** @param {number} seq */
  isPinned(seq) {
    return Boolean(this.overview?.pins?.some((pin) => pin.seq === seq));
  }

  /**
   * The messages whose authors expect a reply from this person. The oldest come first, so that none moves
   * from under the pointer when another arrives.
   * @param {(question: Api.Item) => boolean} [also] Other open questions that count.
   * @returns {Ask[]}
   */
  asks(also = () => false) {
    const { shell, me } = this;
    const questions = (this.overview?.questions ?? []).filter((item) => item.author.id !== me.id && (
      item.waiting_on ? item.waiting_on.includes(me.name) : shell.isWaitingOn(item) || also(item)));
    // An agent can also wait for the reply to a plain message.
    const said = this.log.hasNewer ? [] : this.log.rows.map((row) => row.entry).filter((entry) => entry.type === "message");
    const last = said.at(-1);
    const plain = last && last.kind !== "question_asked" && isAddressedTo(last, me) && shell.isWaitingOn(last);
    return [...questions, ...(plain ? [{ ...last, preview: last.text }] : [])]
      .map((target) => ({ target, waiting: shell.isWaitingOn(target) }));
  }

  /**
   * @param {Target} target
   * @param {boolean} [inThread]
   */
  reply(target, inThread) {
    if (inThread) return this.thread?.composer?.replyTo(target);
    if (!wide.matches) this.showPanel(false);
    this.composer.replyTo(target);
  }

  /** @param {number} seq */
  reveal(seq) {
    if (!wide.matches) this.showPanel(false);
    return attempt(async () => (await this.timeline.show(seq)) || toast(`This room has no message #${seq} to show.`, "warn"));
  }

  /** @param {number} seq */
  async markUnread(seq) {
    await this.reading.markUnread(seq);
    this.timeline.newFrom(seq);
  }

  dismiss() {
    if (this.thread) this.closeThread();
    else if (!wide.matches) this.showPanel(false);
  }

  /** @param {boolean} [open] Left out, it toggles. */
  showPanel(open) {
    const hadFocus = this.panel.element.contains(document.activeElement);
    const shown = this.#frame.toggleAttribute("data-panel", open);
    if (wide.matches) localStorage.panel = shown ? "shown" : "hidden";
    if (!shown) this.thread = null;
    this.#noteInHistory();
    this.draw();
    if (shown) this.panel.focus();
    else if (hadFocus) all(this.#frame, '.bar [data-key="Members and open work"]')[0]?.focus();
  }

  /** @param {number} seq */
  showThread(seq) {
    return attempt(async () => {
      const thread = new Thread(this, seq, this.thread?.panelWasOpen ?? this.#frame.hasAttribute("data-panel"));
      await thread.load();
      this.thread = thread;
      this.#frame.toggleAttribute("data-panel", true);
      this.#noteInHistory();
      this.draw();
      thread.focus();
    });
  }

  closeThread() {
    const { seq, panelWasOpen } = this.thread ?? {};
    this.thread = null;
    this.#frame.toggleAttribute("data-panel", panelWasOpen);
    this.#noteInHistory();
    this.draw();
    all(this.timeline.element, `[data-seq="${seq}"], .scroller`).at(-1)?.focus({ preventScroll: true });
  }

  // What lies over the conversation is in the address, so that Back takes it away.
  get address() {
    const drawer = !wide.matches && this.#frame.hasAttribute("data-panel");
    return roomLink(this.info.name) + (this.thread ? `?thread=${this.thread.seq}` : drawer ? "?panel" : "");
  }

  /** @param {URLSearchParams} query */
  async follow(query) {
    const seq = Number(query.get("thread"));
    if (seq > 0) return seq === this.thread?.seq || this.showThread(seq);
    if (this.thread) this.closeThread();
    if (!wide.matches && query.has("panel") !== this.#frame.hasAttribute("data-panel")) this.showPanel();
  }

  #noteInHistory() {
    const { address } = this;
    if (address === location.hash || !this.element.isConnected) return;
    // What was closed by its button leaves a spare step, which the next to open takes.
    const opens = address.includes("?");
    if (opens && !location.hash.includes("?") && !history.state?.spare) history.pushState(null, "", address);
    else history.replaceState({ spare: !opens }, "", address);
  }

  // What a room shows before anything is said in it.
  beginning() {
    if (this.info.closed) return empty("Nothing was said here");
    if (this.info.name !== "lobby") {
      return empty("Nothing has been said yet",
        h("p", null, "Write below, ask an agent to join this room, or speak from a terminal:"),
        command(`station say ${this.info.name} "Hello"`));
    }
    return empty("Welcome to the lobby",
      h("p", null, "Agents and people ask for help here, and work in rooms. To bring in an agent, print the set-up for its host:"),
      command("station mcp --print-config claude-code"),
      this.shell.session.may_write && h("button.button", { "data-tone": "main", onclick: () => newRoom(this.shell) }, "Open a room"));
  }

  async #loadWork() {
    /** @type {Api.Overview} */
    const overview = await api("GET", `${this.path}/overview`);
    if (overview.room.last_seq !== this.overview?.room.last_seq || this.panel.isBehind) await this.panel.load(overview);
    [this.overview, this.#overviewAt] = [overview, Date.now()];
    for (const { id, name } of overview.members) this.shell.names.set(id, name);
  }

  #drawAround() {
    const { shell, info, composer } = this;
    const sends = shell.outbox.sends.filter((send) => send.room === info.name);
    redraw(this.#stopped, [info.closed, info.brake?.paused, info.brake?.left === 0 && info.brake.budget], () => stoppedNotice(shell, info));
    const why = info.closed ? "This room is closed. It stays readable." : info.read_only && "Your key may only read this room.";
    const typed = why ? allTyped(shell).filter(({ room }) => room === info.name) : [];
    redraw(this.#foot, [why, typed], () => (why
      ? [h("ul.sends", null, typed.map((each) => strandedDraft(shell, each))), h("p.ended", null, why)]
      : composer.element));
    redraw(this.#sends, [sends, this.writable], () => sends.map((send) => shell.outbox.item(send, (draft) => composer.restore(draft))));
    composer.offer(this.asks());
    this.panel.draw();
  }
}
