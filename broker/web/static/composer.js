// Where a person writes. A draft survives a reload, and a failed send comes back.

import { api } from "./api.js";
import { Completion } from "./completion.js";
import { h, put } from "./dom.js";
import { KINDS, oneLine, roomLabel, whole } from "./format.js";
import { icon } from "./icons.js";
import { attempt, iconButton, toast } from "./widgets.js";

const OPENERS = ["remark_made", "question_asked", "task_handed_over", "help_requested", "help_offered"];
// The kinds that a reply can add. One that stands before the openers is the default.
const REPLIES = {
  question_asked: ["answer_given", ...OPENERS],
  help_requested: ["help_offered", ...OPENERS.slice(0, -1)],
  task_handed_over: [...OPENERS, "result_reported"],
  result_reported: [...OPENERS, "claim_confirmed", "claim_disputed"],
};

// A phone has no Shift+Enter, so there Enter is a new line.
const touch = matchMedia("(pointer: coarse)");

export class Composer {
  #room;
  #draftKey;
  #parent = null;
  #files = [];
  #uploads = 0;
  #queue = Promise.resolve();
  #input = h("textarea", { rows: 1, dir: "auto", "aria-label": "Message" });
  #kind = h("select", { "aria-label": "Kind of message" });
  #context = h(".context");
  #attached = h(".refs");
  #hint = h("span.hint");
  #problem = h("p.problem", { role: "alert" });
  #send = h("button.send", { "aria-label": "Send", title: "Send" }, icon("send"));

  constructor(room) {
    this.#room = room;
    this.#draftKey = `draft ${room.me.id} ${room.name}`;
    const completion = new Completion(this.#input, () => room.people().filter((who) => who.id !== room.me.id));
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = () => {
      this.#attach([...picker.files]);
      picker.value = "";
    };
    this.#input.placeholder = `Message ${roomLabel(room.name)}`;
    this.#input.value = sessionStorage.getItem(this.#draftKey) ?? "";
    this.#input.addEventListener("input", () => this.#edited());
    this.#input.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (completion.takes(event)) event.preventDefault();
      else if (event.key === "Enter" && !event.shiftKey && !touch.matches) this.#submit(event);
    });
    this.element = h("form.composer", { onsubmit: (event) => this.#submit(event) },
      completion.element,
      this.#problem,
      h(".box", null, this.#context, this.#input, this.#attached,
        h(".tools", null, this.#kind, iconButton("attach", "Attach a file", () => picker.click()), picker, this.#hint, this.#send)),
    );
    this.replyTo(null);
    requestAnimationFrame(() => this.#edited());
  }

  focus() {
    this.#input.focus();
  }

  // Returns whether there was a reply to give up.
  cancelReply() {
    const had = this.#parent !== null;
    if (had) this.replyTo(null);
    return had;
  }

  replyTo(parent) {
    this.#parent = parent;
    put(this.#kind, (REPLIES[parent?.kind] ?? OPENERS).map((kind) => h("option", { value: kind }, KINDS[kind].label)));
    put(this.#context, parent && [
      icon("reply"),
      h("bdi", null, parent.author.name),
      h("span", null, oneLine(parent.text ?? parent.preview)),
      iconButton("close", "Cancel the reply", () => this.replyTo(null)),
    ]);
  }

  #edited() {
    const input = this.#input;
    input.style.height = "auto";
    input.style.height = `${input.scrollHeight}px`;
    if (input.value) sessionStorage.setItem(this.#draftKey, input.value);
    else sessionStorage.removeItem(this.#draftKey);
    const over = new Blob([input.value]).size - this.#room.session.text_bytes;
    this.#send.disabled = over > 0 || this.#uploads > 0 || !(input.value.trim() || this.#files.length);
    this.#hint.toggleAttribute("data-urgent", over > 0 || this.#uploads > 0);
    if (over > 0) this.#hint.textContent = `${whole(over)} bytes too long: attach it as a file`;
    else this.#hint.textContent = this.#uploads ? "Uploading…" : "Enter sends · Shift+Enter for a new line · @ mentions";
    put(this.#attached, this.#files.map((file) => h("span.artifact", null, icon("file"), h("bdi", null, file.name),
      iconButton("close", `Take off ${file.name}`, () => {
        this.#files = this.#files.filter((other) => other !== file);
        this.#edited();
      }))));
  }

  async #attach(files) {
    this.#uploads += files.length;
    for (const file of files) {
      this.#edited();
      await attempt(async () => {
        const most = this.#room.session.artifact_bytes;
        if (file.size > most) throw new Error(`${file.name} is over the limit of ${whole(most)} bytes.`);
        const { id } = await api("POST", "/artifacts", file);
        this.#files.push({ id, name: file.name });
      });
      this.#uploads -= 1;
    }
    this.#edited();
  }

  #submit(event) {
    event.preventDefault();
    if (this.#send.disabled) return;
    const draft = { body: this.#input.value, kind: this.#kind.value, parent: this.#parent, files: this.#files };
    [this.#input.value, this.#problem.textContent, this.#files] = ["", "", []];
    this.replyTo(null);
    this.#edited();
    this.#queue = this.#queue.then(() => this.#post(draft));
  }

  async #post(draft) {
    const { body, kind, parent, files } = draft;
    const message = { body, kind, reply_to: parent?.message_id, refs: files.map((file) => file.id) };
    // The first try may have been stored though its answer was lost, so a second uses the same key.
    const signature = JSON.stringify(message);
    const retry = `${this.#draftKey} retry`;
    const failed = JSON.parse(sessionStorage.getItem(retry));
    const key = failed?.signature === signature ? failed.key : crypto.randomUUID();
    try {
      const sent = await this.#room.say({ ...message, idempotency_key: key });
      sessionStorage.removeItem(retry);
      const lost = sent.unresolved_mentions;
      if (lost.length) toast(`Sent, but no member of this room is called ${lost.join(" or ")}.`, "warn");
    } catch (error) {
      sessionStorage.setItem(retry, JSON.stringify({ signature, key }));
      if (!this.element.isConnected) toast(`Not sent to ${this.#room.name}. ${error.message}`, "bad");
      this.#problem.textContent = `Not sent. ${error.message}`;
      this.#input.value = [body, this.#input.value].filter(Boolean).join("\n");
      this.#files = [...files, ...this.#files];
      this.replyTo(parent);
      this.#kind.value = kind;
      this.#edited();
    }
  }
}
