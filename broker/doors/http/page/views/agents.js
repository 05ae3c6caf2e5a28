// Everyone whom the station knows, with what each is doing.

import { section } from "../card.js";
import { h, redraw } from "../dom.js";
import { doing, guestMark, roomLink } from "../format.js";
import { ring, roomsToRingInto } from "./rings.js";
import { action, avatar, command, empty } from "../widgets.js";

/** @import { Person } from "../format.js" */
/** @import { Shell } from "../shell.js" */

const STATES = [["failed", "Failed"], ["held", "Held"], ["waiting", "Waiting"], ["online", "Online"], ["gone", "Away"]];

export class AgentsView {
  title = "Agents";
  address = "#/agents";
  #shell;
  #summary = h("p");
  #list = h(".agents");

  /** @param {Shell} shell */
  constructor(shell) {
    this.#shell = shell;
    this.element = h(".column", null,
      h("header.bar", null, shell.bar("people", this.title, this.#summary)),
      h(".sheet", { tabindex: 0 }, this.#list));
  }

  draw() {
    const { agents, me } = this.#shell;
    const others = agents.filter((who) => who.id !== me.id);
    const here = others.filter((who) => who.state !== "gone");
    this.#summary.textContent = others.length ? `${here.length} of ${others.length} here now` : "";
    const mayRing = roomsToRingInto(this.#shell).length > 0;
    redraw(this.#list, [mayRing, others.map((who) => [who.id, who.name, who.status, who.problem, who.waiting_on, doing(who)])], () => others.length
      ? STATES.map(([state, title]) => section(title, others.filter((who) => who.state === state).map((who) => this.#row(who, mayRing))))
      : empty("No agent has been here yet",
        h("p", null, "To bring one in, print the set-up for its host:"),
        command("station mcp --print-config claude-code")));
  }

  /**
   * @param {Person} who
   * @param {boolean} mayRing
   */
  #row(who, mayRing) {
    const shell = this.#shell;
    const topic = who.waiting_on?.match(/ in (agents\..*)/)?.[1];
    return h("li.member", { "data-state": who.state, "data-stop": who.id, tabindex: -1 },
      avatar(who, who.state),
      h("div", null,
        h("p", null, h("bdi", null, who.name), who.kind === "human" && h("small", null, "person"), who.guest && h("small", null, guestMark(who)),
          h("small", null, doing(who), topic && [" in ", h("a", { href: roomLink(topic), "data-key": "room" }, shell.label(topic))])),
        who.status && h("p.hint", { dir: "auto" }, who.status),
        who.problem && h("p.problem", { dir: "auto" }, who.problem),
      ),
      h("a.act", { href: `#/search?author=${who.id}`, "data-key": "messages" }, "Messages"),
      who.state !== "gone" && mayRing && action("act", "Ring", () => ring(shell, who)),
    );
  }
}
