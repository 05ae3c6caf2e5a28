// Where a person writes. The whole draft survives a reload and a change of rooms.

import { api, ignoreRefusal } from "../api.js";
import { Completion } from "./completion.js";
import { h, redraw } from "../dom.js";
import { BLANK, storedDraft } from "./drafts.js";
import { KINDS, count, oneLine, size, whole } from "../format.js";
import { icon } from "../icons.js";
import { fetchRow } from "./log.js";
import { action, attempt, iconButton } from "../widgets.js";

/** @import { Draft } from "./drafts.js" */
/** @import { Person } from "../format.js" */
/** @import { Shell } from "../shell.js" */
/** @typedef {Pick<Api.Item, "message_id" | "seq" | "kind" | "author" | "preview">} Target */
/** @typedef {{target: Target, waiting: boolean}} Ask A message whose author expects a reply. */

const ASKS_SHOWN = 3;
// So soon after a send, the person is likely to be typing its next line.
const NEXT_LINE_MS = 3000;
const OPENERS = ["remark_made", "question_asked", "task_handed_over", "help_requested", "help_offered"];
// The kinds that a reply can have. The first is the default.
/** @type {Record<string, string[]>} */
const REPLIES = {
  question_asked: ["answer_given", ...OPENERS],
  help_requested: ["help_offered", ...OPENERS.slice(0, -1)],
  task_handed_over: [...OPENERS, "result_reported"],
  result_reported: [...OPENERS, "claim_confirmed", "claim_disputed"],
};

// A phone has no Shift+Enter, so there Enter is a new line.
const touch = matchMedia("(pointer: coarse)");

// A person may leave a room and come back during an upload, and then has a new composer.
/** @type {Map<string, {left: number, composer: Composer}>} By draft. */
const uploading = new Map();

/** @param {Draft["parent"]} parent */
const kindsFor = (parent) => REPLIES[parent?.kind ?? ""] ?? OPENERS;

export class Composer {
  #shell;
  #options;
  #key;
  #stored;
  #draft;
  /** @type {Ask[]} */
  #asks = [];
  /** @type {Set<string>} The asks that were just answered, or put aside. */
  #passed = new Set();
  /** @type {string | undefined} The ask that an empty draft answers. */
  #aim;
  #sentAt = -Infinity;
  // The words of what the draft replies to.
  #quote = { id: "", words: "" };
  // The room as it was when this composer was made: another may take its name.
  #room;
  #input = h("textarea", { rows: 1, dir: "auto" });
  #kind = h("select", { "aria-label": "Kind of message" });
  #notice = h(".notice", { role: "note" });
  #context = h(".context");
  #attached = h(".refs");
  #hint = h("span.hint");
  #send = h("button.send", { "aria-label": "Send", title: "Send" }, icon("up"));

  /**
   * @param {Shell} shell
   * @param {object} options
   * @param {string} options.room
   * @param {string} options.place Tells the composers of one room apart.
   * @param {string} options.label
   * @param {string} [options.placeholder]
   * @param {Target} [options.under] What it replies to unless there is something else.
   * @param {() => Person[]} options.people
   * @param {() => unknown} [options.onSend]
   */
  constructor(shell, options) {
    this.#shell = shell;
    this.#options = options;
    this.#room = shell.room(options.room);
    this.#key = `${options.room} ${options.place}`;
    this.#stored = storedDraft(shell, options.room, options.place);
    this.#draft = this.#stored.value;
    const uploads = uploading.get(this.#key);
    if (uploads) uploads.composer = this;
    const completion = new Completion(this.#input, () => options.people().filter((who) => who.id !== shell.me.id));
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = () => {
      this.#attach(picker.files);
      picker.value = "";
    };
    this.#input.ariaLabel = options.label;
    this.#kind.onchange = () => this.#edit({ kind: this.#kind.value, chosen: true });
    this.#input.oninput = () => this.#edit({ body: this.#input.value });
    this.#input.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (completion.takes(event)) event.preventDefault();
      else if (event.key === "Enter" && !event.shiftKey && !touch.matches) this.#submit(event);
      else if (event.key === "Escape" && this.#cancelReply()) event.preventDefault();
    });
    this.#input.addEventListener("paste", (event) => {
      // Cells of a spreadsheet come as text and as a picture of it.
      if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/rtf")) return;
      event.preventDefault();
      this.#attach(event.clipboardData.files);
    });
    this.element = h("form.composer", { onsubmit: (event) => this.#submit(event) },
      completion.element,
      this.#notice,
      h(".box", null, this.#context, this.#input, this.#attached,
        h(".tools", null, this.#kind, iconButton("attach", "Attach a file", () => picker.click()), picker, this.#hint, this.#send)),
    );
    this.#edit({});
    this.#fetchQuote();
    requestAnimationFrame(() => this.#fit());
  }

  focus() {
    this.#input.focus();
  }

  // On a touch screen the keyboard would cover what the person came to read.
  focusUnlessTouch() {
    if (!touch.matches) this.focus();
  }

  /** @param {HTMLElement} area Where files can be dropped. */
  takeDrops(area) {
    area.addEventListener("dragover", (event) => {
      if (!event.dataTransfer?.types.includes("Files") || !this.element.isConnected) return;
      event.preventDefault();
      this.element.toggleAttribute("data-drop", true);
    });
    area.addEventListener("dragleave", () => this.element.removeAttribute("data-drop"));
    area.addEventListener("drop", (event) => {
      if (!event.dataTransfer?.files.length || !this.element.isConnected) return;
      event.preventDefault();
      this.element.removeAttribute("data-drop");
      this.#attach(event.dataTransfer.files);
      this.focus();
    });
  }

  /** @param {Target} target */
  replyTo(target) {
    this.#edit({ ...this.#aimedAt(target), chosen: true });
    this.focus();
  }

  // An empty draft answers an ask that came alone, and never goes over to another by itself.
  /** @param {Ask[]} asks */
  offer(asks) {
    const ids = asks.map(({ target }) => target.message_id);
    const before = this.#asks.map(({ target }) => target.message_id);
    const shown = this.#open.length;
    this.#asks = asks;
    this.#passed = new Set(ids.filter((id) => this.#passed.has(id)));
    const [first, second] = this.#open.map(({ target }) => target.message_id);
    const idle = !this.begun && performance.now() - this.#sentAt > NEXT_LINE_MS;
    if (first && !second && !shown && !before.includes(first) && idle) this.#aim = first;
    this.#edit({});
  }

  // A draft quotes what it replies to, and must not keep words that were redacted.
  /** @param {Api.Message[] | null} news */
  hear(news) {
    if (news?.some((entry) => entry.kind === "message_redacted") ?? true) this.#fetchQuote();
  }

  async #fetchQuote() {
    const { parent } = this.#draft;
    if (!parent || parent.message_id === this.#options.under?.message_id) return;
    const row = await fetchRow(this.#options.room, parent.seq).catch(ignoreRefusal);
    if (parent.message_id !== this.#draft.parent?.message_id) return;
    this.#quote = { id: parent.message_id, words: row?.entry.message_id === parent.message_id ? oneLine(row.entry.text) : "" };
    this.#draw();
  }

  // Takes back a message that was refused, ahead of what has been written since.
  /** @param {Draft} draft */
  restore(draft) {
    const { body, files } = this.#draft;
    this.#edit({ ...draft, body: [draft.body, body].filter(Boolean).join("\n"), files: [...draft.files, ...files], chosen: true });
    this.#fetchQuote();
    this.focus();
  }

  get #open() {
    const sending = this.#shell.outbox.sends.map((send) => send.draft.parent?.message_id);
    return this.#asks.filter(({ target: { message_id: id } }) => !this.#passed.has(id) && !sending.includes(id));
  }

  get #uploads() {
    return uploading.get(this.#key)?.left ?? 0;
  }

  get begun() {
    const { body, files, chosen } = this.#draft;
    return Boolean(body || files.length || chosen || this.#uploads);
  }

  // What it is aimed at when nothing asks. A thread's first message is not answered again.
  get #resting() {
    return { ...this.#aimedAt(this.#options.under ?? null), kind: OPENERS[0] };
  }

  /** @param {Target | null} target */
  #aimedAt(target) {
    if (target) this.#quote = { id: target.message_id, words: oneLine(target.preview) };
    const parent = target && { message_id: target.message_id, seq: target.seq, kind: target.kind, author: target.author };
    return { parent, kind: kindsFor(parent)[0] };
  }

  // Returns whether there was a reply to give up.
  #cancelReply() {
    const id = this.#draft.parent?.message_id;
    if (!id || id === this.#options.under?.message_id) return false;
    this.#passed.add(id);
    this.#aim = undefined;
    this.#edit({ ...this.#resting, chosen: false });
    this.focus();
    return true;
  }

  /** @param {Partial<Draft>} change */
  #edit(change) {
    Object.assign(this.#draft, change);
    const ask = this.#open.find(({ target }) => target.message_id === this.#aim);
    if (!this.begun) Object.assign(this.#draft, ask ? this.#aimedAt(ask.target) : this.#resting);
    this.#stored.value = this.begun ? this.#draft : BLANK;
    this.#draw();
  }

  #draw() {
    const { body, kind, parent, files } = this.#draft;
    if (this.#input.value !== body) this.#input.value = body;
    this.#fit();
    redraw(this.#kind, kindsFor(parent), () => kindsFor(parent).map((each) => h("option", { value: each }, KINDS[each].label)));
    if (this.#kind.value !== kind) this.#kind.value = kind;

    const fixed = parent?.message_id === this.#options.under?.message_id;
    const { label, placeholder = label } = this.#options;
    this.#input.placeholder = parent && !fixed ? `Reply to ${parent.author.name}` : placeholder;
    /** @param {Ask} ask */
    const isAimed = ({ target }) => target.message_id === parent?.message_id;
    const asks = this.#open.filter((ask) => ask.waiting || !(fixed && isAimed(ask)));
    redraw(this.#notice, [asks, parent, fixed], () => [
      asks.slice(0, ASKS_SHOWN).map((ask) => h("p", { "data-stop": ask.target.message_id, tabindex: -1 },
        h("span", null, h("b", null, h("bdi", null, ask.target.author.name)), ask.waiting ? " is waiting for your answer" : " asked you",
          !isAimed(ask) && [": ", h("bdi", null, oneLine(ask.target.preview))]),
        !isAimed(ask) && action("act", "Make this the answer", () => this.replyTo(ask.target)))),
      asks.length > ASKS_SHOWN && h("a.act", { href: "#/needs" }, `and ${count(asks.length - ASKS_SHOWN, "other")}`),
    ]);
    const quote = this.#quote.id === parent?.message_id ? this.#quote.words : "";
    redraw(this.#context, [parent, quote, fixed], () => parent && !fixed && [
      icon("reply"),
      h("bdi", null, parent.author.name),
      h("span", null, quote),
      iconButton("close", "Cancel the reply", () => this.#cancelReply()),
    ]);
    redraw(this.#attached, files, () => files.map((file) => h("span.artifact", null, icon("file"), h("bdi", null, file.name),
      iconButton("close", `Take off ${file.name}`, () => {
        this.#edit({ files: this.#draft.files.filter((other) => !isSame(other, file)) });
        this.focus();
      }))));

    const over = new Blob([body]).size - this.#shell.session.text_bytes;
    this.#send.disabled = over > 0 || this.#uploads > 0 || !(body.trim() || files.length);
    this.#hint.toggleAttribute("data-urgent", over > 0 || this.#uploads > 0);
    if (over > 0) this.#hint.textContent = `${whole(over)} bytes too long: attach it as a file`;
    else this.#hint.textContent = this.#uploads ? "Uploading…" : "Enter sends · Shift+Enter for a new line · @ mentions";
  }

  #fit() {
    const input = this.#input;
    if (CSS.supports("field-sizing", "content") || !input.isConnected) return;
    input.style.height = "auto";
    input.style.height = `${input.scrollHeight}px`;
  }

  /** @param {FileList | null} chosen */
  async #attach(chosen) {
    const files = [...(chosen ?? [])];
    if (!files.length) return;
    const uploads = uploading.get(this.#key) ?? { left: 0, composer: this };
    uploading.set(this.#key, uploads);
    uploads.left += files.length;
    this.#edit({});
    for (const file of files) {
      await attempt(async () => {
        const most = this.#shell.session.artifact_bytes;
        if (file.size > most) throw new Error(`${file.name} is over the limit of ${size(most)}.`);
        const { id } = await api("POST", `/artifacts?${new URLSearchParams({ name: file.name })}`, file);
        const draft = uploads.composer.#draft;
        const added = { id, name: file.name };
        draft.files = [...draft.files.filter((other) => !isSame(other, added)), added];
      });
      uploads.left -= 1;
      if (!uploads.left) uploading.delete(this.#key);
      uploads.composer.#edit({});
    }
  }

  /** @param {Event} event */
  #submit(event) {
    event.preventDefault();
    if (this.#send.disabled) return;
    attempt(() => {
      const { room, place, onSend } = this.#options;
      const draft = { ...this.#draft };
      this.#shell.outbox.add({ room, place, draft, opened_at: this.#room?.opened_at, epoch: this.#room?.epoch });
      [this.#aim, this.#sentAt] = [undefined, performance.now()];
      if (draft.parent) this.#passed.add(draft.parent.message_id);
      this.#edit(BLANK);
      this.focus();
      return onSend?.();
    });
  }
}

/** @type {(a: Draft["files"][0], b: Draft["files"][0]) => boolean} */
const isSame = (a, b) => a.id === b.id && a.name === b.name;
