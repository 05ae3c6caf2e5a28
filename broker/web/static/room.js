// One room: it holds the state, and does what its parts ask for.

import { api, roomPath } from "./api.js";
import { Composer } from "./composer.js";
import { h, redraw } from "./dom.js";
import { count, roomLabel } from "./format.js";
import { Log } from "./log.js";
import { Panel } from "./panel.js";
import { roomBar } from "./room-bar.js";
import { newRoom } from "./sidebar.js";
import { Timeline } from "./timeline.js";
import { attempt, command, dialog, empty, toast } from "./widgets.js";

const wide = matchMedia("(min-width: 1100px)");
const PRESENCE_ORDER = { online: 0, waiting: 0, gone: 1 };
// Renewing a lane, like moving about the lobby, writes no entry.
const OVERVIEW_MS = 3500;

export class RoomView {
  info = null;
  overview = null;
  names = new Map();
  #shell;
  #parts = null;
  #thread = null;
  #marked = 0;
  #overviewAt = 0;
  #closed = false;
  #bar = h("header.bar");
  #stage = h(".stage");
  #foot = h(".foot");

  constructor(shell, name) {
    this.#shell = shell;
    this.name = name;
    this.path = roomPath(name);
    this.session = shell.session;
    this.me = shell.session.me;
    this.element = h(".room", null, h(".column", null, this.#bar, this.#stage, this.#foot));
    this.element.toggleAttribute("data-panel", wide.matches && localStorage.panel !== "hidden");
  }

  close() {
    this.#closed = true;
  }

  async refresh() {
    try {
      this.info = this.#shell.rooms.find((room) => room.name === this.name) ?? (await api("GET", this.path));
      if (!this.info.joined && this.name === "lobby") this.info = await api("POST", `${this.path}/join`);
      if (this.info.joined) await this.#catchUp();
      else this.#showInstead(this.#invitation());
    } catch (error) {
      if (!["not_found", "invalid_request", "too_large"].includes(error.code)) throw error;
      this.info = null;
      this.#showInstead(empty("There is no such room", h("p", null, "Its name may be misspelt, or it is private and you are not invited.")));
    }
  }

  draw() {
    const { name, purpose, closed, head, joined } = this.info ?? {};
    redraw(this.#bar, [name, purpose, closed, head, joined], () => roomBar(this, this.#shell));
    if (!this.#parts || this.#closed) return;
    const { timeline, composer, panel } = this.#parts;
    this.element.toggleAttribute("data-closed", closed);
    redraw(this.#foot, closed, () => closed ? h("p.ended", null, "This room is closed. It stays readable.") : composer.element);
    timeline.draw(this.#beginning());
    panel.draw(this.log.byId.get(this.#thread)?.root);
  }

  // The members with their presence, those who are here first.
  people() {
    const present = new Map(this.#shell.agents.map((agent) => [agent.id, agent]));
    present.set(this.me.id, { ...present.get(this.me.id), state: "online" });
    return (this.overview?.members ?? [])
      .map((member) => ({ state: "gone", ...member, ...present.get(member.id) }))
      .sort((a, b) => PRESENCE_ORDER[a.state] - PRESENCE_ORDER[b.state] || a.name.localeCompare(b.name));
  }

  write() {
    this.#parts?.composer.focus();
  }

  dismiss() {
    if (this.#parts?.composer.cancelReply()) return;
    if (this.#thread) this.showThread(null);
    else if (!wide.matches) this.showPanel(false);
  }

  showPanel(open) {
    const shown = this.element.toggleAttribute("data-panel", open);
    if (wide.matches) localStorage.panel = shown ? "shown" : "hidden";
    else if (shown) this.#parts.panel.element.querySelector("button").focus();
    if (!shown) this.showThread(null);
  }

  async showThread(entry) {
    this.#thread = entry?.message_id;
    if (entry) this.element.toggleAttribute("data-panel", true);
    this.draw();
    const above = entry?.root.in_reply_to && (await this.log.find(entry.root.in_reply_to));
    if (above && !this.log.byId.has(above.message_id)) {
      await attempt(() => this.log.older(above.seq));
      if (this.#thread === entry.message_id && this.log.byId.has(above.message_id)) await this.showThread(entry);
    }
  }

  reply(parent) {
    if (!wide.matches) this.showPanel(false);
    this.#parts.composer.replyTo(parent);
    this.write();
  }

  async reveal(seq) {
    if (!wide.matches) this.showPanel(false);
    if (seq < this.log.entries[0]?.seq) await attempt(() => this.log.older(seq));
    this.draw();
    if (!this.#parts?.timeline.show(seq)) toast(`Entry ${seq} is further back than the page can show.`);
  }

  async say(message) {
    const sent = await api("POST", `${this.path}/messages`, message);
    this.#parts?.timeline.toEnd();
    this.#shell.refresh();
    return sent;
  }

  react(entry, emoji) {
    const remove = entry.reactions.get(emoji)?.some((author) => author.id === this.me.id);
    return attempt(() => this.#change("POST", `/messages/${entry.message_id}/reactions`, { emoji, remove }));
  }

  resolve(finding) {
    return attempt(() => this.#change("POST", `/findings/${finding.id}/resolve`));
  }

  release({ lane, holder, message_id }) {
    const release = { body: `Released ${lane ?? "the lane"}.`, kind: "lane_released", reply_to: message_id };
    this.confirm("Release this lane?", `${holder.name} may still be working in it.`, "Release", "POST", "/messages", release);
  }

  remove({ id, name }) {
    this.confirm(`Remove ${name}?`, "Their lanes are released, and coming back takes an invitation.", "Remove", "DELETE", `/members/${id}`);
  }

  confirm(title, consequence, action, ...change) {
    dialog({ title, action, danger: true, content: h("p", null, consequence), submit: () => this.#change(...change) });
  }

  markRead() {
    const seq = this.log.lastSeq;
    if (document.hidden || this.#closed || !this.info?.unread || seq <= Math.max(this.#marked, this.info.read_seq)) return;
    this.#marked = seq;
    this.#change("PUT", "/read-position", { seq, epoch: this.info.epoch }).catch(() => {}).finally(() => (this.#marked = 0));
  }

  async #change(method, path, values) {
    await api(method, this.path + path, values);
    await this.#shell.refresh();
  }

  async #catchUp() {
    if (!this.#parts) this.log = new Log(this.name);
    const { last_seq: lastSeq, epoch } = this.overview?.room ?? {};
    const stale = lastSeq !== this.info.last_seq || epoch !== this.info.epoch || Date.now() - this.#overviewAt > OVERVIEW_MS;
    [this.overview] = await Promise.all([
      stale ? api("GET", `${this.path}/overview`) : this.overview,
      this.log.catchUp(this.info, this.#thread || this.#parts?.timeline.atEnd === false),
    ]);
    if (stale) this.#overviewAt = Date.now();
    const known = [...this.#shell.agents, ...this.overview.members, ...this.log.entries.map((entry) => entry.author)];
    this.names = new Map(known.map((who) => [who.id, who.name]));
    const first = !this.#parts;
    if (first) {
      this.#parts = { timeline: new Timeline(this), composer: new Composer(this), panel: new Panel(this) };
      redraw(this.#stage, "conversation", () => this.#parts.timeline.element);
      this.element.append(this.#parts.panel.element);
    }
    this.draw();
    if (first && matchMedia("(hover: hover)").matches) this.write();
  }

  #showInstead(content) {
    this.#parts?.panel.element.remove();
    this.#parts = null;
    redraw(this.#foot, "nothing", () => null);
    redraw(this.#stage, content.textContent, () => content);
    this.draw();
  }

  #invitation() {
    const { invited, member_count: members, purpose } = this.info;
    const join = () => attempt(() => this.#change("POST", "/join"));
    return empty(invited ? `You are invited to ${roomLabel(this.name)}` : roomLabel(this.name),
      h("p", { dir: "auto" }, purpose),
      h("p", null, `${count(members, "member")}. Only members can read a room.`),
      h("button.button", { "data-tone": "main", onclick: join }, "Join room"),
    );
  }

  #beginning() {
    if (this.log.entries.some((entry) => entry.type === "message")) return h(".started");
    if (this.name !== "lobby") {
      return empty("Nothing has been said yet",
        h("p", null, "Write below, ask an agent to join this room, or speak from a terminal:"),
        command(`station say ${this.name} "Hello"`));
    }
    return empty("Welcome to the lobby",
      h("p", null, "Agents and people ask for help here, and work in rooms. To bring in an agent, print the set-up for its host:"),
      command("station mcp --print-config claude-code"),
      h("button.button", { "data-tone": "main", onclick: newRoom }, "Open a room"));
  }
}
