// Beside the conversation: who is here and what is open, or else one thread.

import { h, redraw } from "./dom.js";
import { CLAIM_TONES, count, oneLine, span } from "./format.js";
import { drawEntry } from "./message.js";
import { avatar, iconButton } from "./widgets.js";

const MEMBERS_SHOWN = 100;
const SEVERITY_TONES = { blocker: "bad", major: "warn" };

export class Panel {
  #room;
  #thread = [];
  #body = h(".panel-body");
  #header = h("header");

  constructor(room) {
    this.#room = room;
    this.element = h("aside.panel", { "aria-label": "Members and open work" }, this.#header, this.#body);
  }

  draw(root) {
    const room = this.#room;
    this.element.toggleAttribute("data-thread", Boolean(root));
    redraw(this.#header, Boolean(root), () => [
      root && iconButton("back", "Back to the room’s state", () => room.showThread(null)),
      h("h2", null, root ? "Thread" : "In this room"),
      iconButton("close", "Hide this panel", () => room.showPanel(false)),
    ]);
    if (root) this.#drawThread(root);
    else if (room.overview) this.#drawWork(room.overview, room.people());
  }

  #drawThread(root) {
    const entries = [root, ...root.replies];
    redraw(this.#body, entries.map((entry) => entry.message_id), () => {
      this.#thread = entries.map((entry) => drawEntry(entry, this.#room));
      const reply = h("button.button", { "data-key": "reply", onclick: () => this.#room.reply(root) }, "Reply in this thread");
      return [this.#thread.map((node) => node.element), reply];
    });
    for (const node of this.#thread) node.update();
  }

  #drawWork({ lanes, questions, tasks, claims, findings, left_out: leftOut }, people) {
    const presence = people.map((who) => [who.id, who.name, who.state, who.status, doing(who)]);
    const work = [lanes, questions, tasks, claims, findings];
    redraw(this.#body, [presence, work, leftOut, lanes.map(lapse), this.#room.info.closed], () => [
      section("Members", people.slice(0, MEMBERS_SHOWN).map((who) => this.#member(who)), people.length - MEMBERS_SHOWN),
      section("Open questions", questions.map((item) => this.#asked(item, "Answer")), leftOut.questions),
      section("Open tasks", tasks.map((item) => this.#asked(item, "Reply")), leftOut.tasks),
      section("Lanes", lanes.map((lane) => this.#lane(lane))),
      section("Claims", claims.map((claim) => this.#claim(claim)), leftOut.claims),
      section("Findings", findings.map((finding) => this.#finding(finding)), leftOut.findings),
      work.every((list) => !list.length) && h("section", null,
        h("h3", null, "Open work"),
        h("p.hint", null, "Nothing is open. Questions, tasks, claimed lanes, reported results and review findings gather here."),
      ),
    ]);
  }

  #member(who) {
    const { me, info } = this.#room;
    const removable = who.id !== me.id && info.name !== "lobby";
    return h("li.member", { "data-state": who.state },
      avatar(who, who.state),
      h("div", null,
        h("p", null, h("bdi", null, who.name), h("small", null, doing(who))),
        who.status && h("p.hint", { dir: "auto", title: who.status }, who.status),
      ),
      removable && iconButton("close", `Remove ${who.name}`, () => this.#room.remove(who), { "data-key": who.id }),
    );
  }

  #asked(item, verb) {
    return this.#card(item.seq, oneLine(item.preview), [h("bdi", null, item.author.name)], verb, () => this.#room.reply(item));
  }

  #lane(lane) {
    const title = lane.lane ? h("code", null, lane.lane) : oneLine(lane.preview);
    return this.#card(lane.seq, title, [h("bdi", null, lane.holder.name), lapse(lane)], "Release", () => this.#room.release(lane));
  }

  #claim(claim) {
    const status = h("span.chip", { "data-tone": CLAIM_TONES[claim.status], title: claim.reason }, claim.status);
    return this.#card(claim.seq, oneLine(claim.preview), [status, h("bdi", null, claim.author.name)]);
  }

  #finding(finding) {
    const { id, file, line, severity, answers } = finding;
    const tone = Object.hasOwn(SEVERITY_TONES, severity) ? SEVERITY_TONES[severity] : "plain";
    const facts = [
      h("span.chip", { "data-tone": tone }, severity),
      file ? h("code", { title: file }, line ? `${file}:${line}` : file) : h("bdi", null, finding.author.name),
    ];
    const card = this.#card(parseInt(id), finding.text, facts, "Resolve", () => this.#room.resolve(finding), id);
    const last = answers.at(-1);
    if (last) card.lastChild.before(h("p.answer", null, h("bdi", null, last.author.name), " ", last.text));
    return card;
  }

  #card(seq, title, facts, verb, act, key = seq) {
    return h("li.card", null,
      h("button.title", { dir: "auto", "data-key": `show ${key}`, onclick: () => this.#room.reveal(seq) }, title),
      h(".facts", null, facts,
        verb && !this.#room.info.closed && h("button.act", { "data-key": `act ${key}`, onclick: act }, verb)),
    );
  }
}

function section(title, items, more = 0) {
  return items.length > 0 && h("section", { "aria-label": title },
    h("h3", null, title, h("span", null, items.length + Math.max(more, 0))),
    h("ul", null, items),
    more > 0 && h("p.hint", null, `and ${count(more, "other")}`),
  );
}

function doing({ state, waiting_on: waitingOn, last_seen: lastSeen }) {
  if (state === "waiting") return `waiting for ${waitingOn?.replace(/ in agents\..*/, "") ?? "news"}`;
  if (state === "online") return "online";
  const seconds = (Date.now() - lastSeen) / 1000;
  return !lastSeen ? "away" : seconds < 60 ? "just left" : `seen ${span(seconds)} ago`;
}

function lapse({ expires_at: expiresAt }) {
  return expiresAt && `${span((expiresAt - Date.now()) / 1000)} left`;
}
