// Beside the conversation: who is here and what is open, or else one thread.

import { h, redraw } from "./dom.js";
import { findingFacts, showFinding } from "./finding.js";
import { CLAIM_TONES, count, oneLine, span } from "./format.js";
import { drawEntry } from "./message.js";
import { attempt, avatar, iconButton } from "./widgets.js";

const MEMBERS_SHOWN = 100;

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
    const facts = h("bdi", null, item.author.name);
    return this.#card({ ...this.#of(item), facts, verb, act: () => this.#room.reply(item) });
  }

  #lane(lane) {
    const path = lane.lane && { title: h("code", null, lane.lane) };
    const facts = [h("bdi", null, lane.holder.name), lapse(lane)];
    return this.#card({ ...this.#of(lane), ...path, facts, verb: "Release", act: () => this.#room.release(lane) });
  }

  #claim(claim) {
    const status = h("span.chip", { "data-tone": CLAIM_TONES[claim.status] }, claim.status);
    const facts = [status, h("bdi", null, claim.author.name)];
    return this.#card({ ...this.#of(claim), aside: claim.reason, facts });
  }

  #finding(finding) {
    const last = finding.answers.at(-1);
    return this.#card({
      key: finding.id,
      title: finding.text,
      show: () => attempt(() => showFinding(this.#room, finding.id)),
      aside: last && `${last.author.name}: ${last.text}`,
      facts: findingFacts(finding),
      verb: "Resolve",
      act: () => this.#room.resolve(finding),
    });
  }

  // What the cards of messages have in common.
  #of({ seq, preview }) {
    return { key: seq, title: oneLine(preview), show: () => this.#room.reveal(seq) };
  }

  #card({ key, title, show, aside, facts, verb, act }) {
    return h("li.card", null,
      h("button.title", { dir: "auto", "data-key": `show ${key}`, onclick: show }, h("span", null, title)),
      aside && h("p.aside", { dir: "auto", title: aside }, aside),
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
