// Beside the conversation: who is here and what is open, tasks, findings and pins, or one thread.

import { api, coalesced, ignoreRefusal } from "../api.js";
import { card, section } from "../card.js";
import { all, h, redraw } from "../dom.js";
import { findingCard, worstFirst } from "./finding.js";
import { CLAIM_TONES, doing, guestMark, oneLine, roomLink, span } from "../format.js";
import { TASK_STATES, taskActions, whose } from "./tasks.js";
import { action, avatar, chip, confirm, iconButton } from "../widgets.js";

/** @import { Conversation } from "./conversation.js" */
/** @import { Person } from "../format.js" */
/** @typedef {typeof TABS[number]} Tab */

const TABS = /** @type {const} */ (["Now", "Tasks", "Findings", "Pins"]);
const MEMBERS_SHOWN = 100;
const FINDINGS_SHOWN = 5;

export class Panel {
  #room;
  /** @type {Tab} */
  #tab = "Now";
  /** @type {Api.Finding[]} */
  #findings = [];
  /** @type {Api.Item[]} */
  #tasks = [];
  #hasFindings = false;
  /** @type {Tab} The one whose lists are here. */
  #fetched = "Now";
  // One at a time, or a late answer would replace a newer one.
  #fetchLists = coalesced(() => this.#fetchForTab());
  #header = h("header");
  #lists = h(".panel-body", { role: "tabpanel", tabindex: 0 });
  #content = h(".panel-content");
  element = h("aside.panel", { "aria-label": "Members and open work" }, this.#header, this.#content);

  /** @param {Conversation} room */
  constructor(room) {
    this.#room = room;
  }

  // The overview cuts its lists, so the whole ones are fetched where they are shown.
  /** @param {Api.Overview} overview */
  load(overview) {
    this.#hasFindings = overview.findings.length > 0;
    return this.#fetchLists();
  }

  async #fetchForTab() {
    const { path } = this.#room;
    const tab = this.#tab;
    const resolved = tab === "Findings";
    this.#findings = resolved || this.#hasFindings ? await api("GET", `${path}/findings`, { resolved }) : [];
    if (tab === "Tasks") this.#tasks = (await Promise.all(TASK_STATES.map(([state]) => api("GET", `${path}/tasks`, { state })))).flat();
    this.#fetched = tab;
  }

  get isBehind() {
    return this.#fetched !== this.#tab;
  }

  focus() {
    all(this.#header, '[aria-selected="true"]')[0]?.focus();
  }

  draw() {
    const { thread, overview, writable, shell } = this.#room;
    this.element.toggleAttribute("data-thread", Boolean(thread));
    redraw(this.#header, [Boolean(thread), this.#tab], () => [
      thread ? [iconButton("back", "Leave the thread", () => this.#room.closeThread()), h("h2", null, "Thread")] : this.#tabs(),
      iconButton("close", "Hide this panel", () => this.#room.showPanel(false)),
    ]);
    const content = thread?.element ?? this.#lists;
    if (this.#content.firstChild !== content) this.#content.replaceChildren(content);
    if (thread) return thread.draw();
    if (!overview) return;
    this.#lists.ariaLabel = this.#tab;
    const people = this.#room.people();
    const { lanes, questions, tasks, claims, verdicts, pins = [] } = overview;
    /** @type {Record<Tab, [unknown, () => import("../dom.js").Child]>} */
    const tabs = {
      Now: [
        [people.map((who) => [who.id, who.name, who.state, who.status, doing(who)]), lanes, lanes.map(lapse), questions, tasks, claims, verdicts, this.#findings, overview.left_out],
        () => this.#now(overview, people),
      ],
      Tasks: [this.#tasks, () => this.#tasks.length
        ? TASK_STATES.map(([state, title]) => section(title, this.#tasks.filter((task) => task.state === state).reverse().map((task) => this.#task(task))))
        : nothing("No tasks yet. Choose the kind Task in the composer, and mention who should do it.")],
      Findings: [this.#findings, () => this.#findings.length
        ? [section("Unresolved", this.#unresolved().map((each) => findingCard(shell, each))),
          section("Resolved", this.#findings.filter((each) => each.status === "resolved").reverse().map((each) => findingCard(shell, each)))]
        : nothing("No review has had a finding yet.")],
      Pins: [pins, () => section("Pins", pins.map((pin) => this.#pin(pin)))
        || nothing("Nothing is pinned. Pin a decision from its message’s menu, and agents see it first when they take up this room.")],
    };
    const [data, build] = tabs[this.#tab];
    if (this.isBehind && (this.#tab === "Tasks" || this.#tab === "Findings")) {
      redraw(this.#lists, shell.offline, () => nothing(shell.offline ? "This list will show when the station is back." : "Loading…"));
    } else redraw(this.#lists, [this.#tab, writable, data], build);
  }

  #tabs() {
    /** @param {KeyboardEvent} event */
    const onkeydown = ({ key }) => {
      const step = { ArrowRight: 1, ArrowLeft: TABS.length - 1 }[key];
      if (step) this.#show(TABS[(TABS.indexOf(this.#tab) + step) % TABS.length]);
    };
    return h(".tabs", { role: "tablist", onkeydown }, TABS.map((tab) => h("button", {
      role: "tab",
      "aria-selected": String(tab === this.#tab),
      tabindex: tab === this.#tab ? 0 : -1,
      "data-key": tab,
      onclick: () => this.#show(tab),
    }, tab)));
  }

  /** @param {Tab} tab */
  #show(tab) {
    this.#tab = tab;
    this.draw();
    this.#lists.scrollTop = 0;
    this.focus();
    return this.#fetchLists().then(() => this.draw(), ignoreRefusal);
  }

  #unresolved() {
    return worstFirst(this.#findings.filter((each) => each.status !== "resolved"));
  }

  /**
   * @param {Api.Overview} overview
   * @param {Person[]} people
   */
  #now({ lanes, questions, tasks, claims, verdicts = [], left_out: leftOut }, people) {
    const findings = this.#unresolved();
    /** @param {Api.ClaimStatus} claim */
    const calm = (claim) => Number(claim.status !== "disputed");
    /** @param {Tab} tab */
    const seeAll = (tab) => action("act", `All ${tab.toLowerCase()}`, () => this.#show(tab));
    const work = [
      section("Open questions", questions.map((item) => this.#question(item)), leftOut.questions),
      section("Open tasks", tasks.map((task) => this.#task(task, true)), leftOut.tasks, seeAll("Tasks")),
      section("Findings", findings.slice(0, FINDINGS_SHOWN).map((each) => findingCard(this.#room.shell, each)),
        findings.length - FINDINGS_SHOWN, seeAll("Findings")),
      section("Lanes", lanes.map((lane) => this.#lane(lane))),
      section("Claims", claims.toReversed().sort((a, b) => calm(a) - calm(b)).map((claim) => this.#claim(claim)), leftOut.claims),
      section("Verdicts", verdicts.map((verdict) => this.#verdict(verdict)), leftOut.verdicts),
    ];
    return [
      section("Members", people.slice(0, MEMBERS_SHOWN).map((who) => this.#member(who)), people.length - MEMBERS_SHOWN),
      work.some(Boolean) ? work : nothing("Nothing is open. Questions, tasks, claimed lanes, reported results and review findings gather here."),
    ];
  }

  /** @param {Person} who */
  #member(who) {
    const { me, info, shell, path, writable } = this.#room;
    const remove = () => confirm(`Remove ${who.name}?`, "Their lanes and tasks are given back, and coming back takes an invitation.",
      "Remove", () => shell.change("DELETE", `${path}/members/${who.id}`));
    return h("li.member", { "data-state": who.state, "data-stop": who.id, tabindex: -1 },
      avatar(who, who.state),
      h("div", null,
        h("p", null, h("bdi", null, who.name), who.guest && h("small", null, guestMark(who)), h("small", null, doing(who))),
        who.status && h("p.hint", { dir: "auto", title: who.status }, who.status),
      ),
      who.id !== me.id && info.name !== "lobby" && writable && iconButton("close", `Remove ${who.name}`, remove),
    );
  }

  /** @param {Api.Item} item */
  #question(item) {
    const facts = h("bdi", null, `${item.author.name} → ${item.waiting_on?.join(", ") ?? "anyone"}`);
    return card({ ...this.#of(item), facts, actions: this.#act("Answer", () => this.#room.reply(item)) });
  }

  /** @param {Api.Item} task */
  #task(task, withState = false) {
    const state = withState && task.state !== "open" && chip(task.state === "declined" ? "bad" : "info", task.state);
    return card({ ...this.#of(task), facts: [h("code", null, `#${task.seq}`), state, h("bdi", null, whose(task))], actions: taskActions(this.#room.shell, task, "act") });
  }

  /** @param {Api.Lane} lane */
  #lane(lane) {
    const { shell, path } = this.#room;
    const name = lane.lane ?? "the lane";
    const message = { body: `Released ${name}.`, kind: "lane_released", reply_to: lane.message_id };
    const release = () => confirm(`Release ${name}?`, `${lane.holder.name} may still be working in it.`, "Release",
      () => shell.change("POST", `${path}/messages`, message));
    const facts = [h("bdi", null, lane.holder.name), lapse(lane)];
    return card({ ...this.#of(lane, lane.lane && h("code", null, lane.lane)), facts, actions: this.#act("Release", release) });
  }

  /** @param {Api.ClaimStatus} claim */
  #claim(claim) {
    return card({ ...this.#of(claim), aside: claim.reason, facts: [chip(CLAIM_TONES[claim.status], claim.status), h("bdi", null, claim.author.name)] });
  }

  /** @param {Api.ReviewVerdict} verdict */
  #verdict({ seq, author, verdict, commit }) {
    const facts = [h("bdi", null, author.name), commit && h("code", null, commit.slice(0, 7))];
    return card({ ...this.#of({ seq, preview: verdict.replaceAll("_", " ") }), facts });
  }

  /** @param {Api.Item} pin */
  #pin(pin) {
    const { shell, path } = this.#room;
    const unpin = () => shell.change("POST", `${path}/messages/${pin.seq}/pin`, { remove: true });
    return card({ ...this.#of(pin), facts: h("bdi", null, pin.author.name), actions: this.#act("Unpin", unpin) });
  }

  /**
   * What the cards of messages have in common.
   * @param {{seq: number, preview: string}} message
   * @param {import("../dom.js").Child} [words]
   */
  #of({ seq, preview }, words) {
    const attributes = { href: roomLink(this.#room.info.name, seq), dir: "auto", "data-key": "show" };
    return { key: seq, title: h("a.title", attributes, h("span", null, words || oneLine(preview) || `#${seq}`)) };
  }

  /**
   * @param {string} label
   * @param {() => unknown} work
   */
  #act(label, work) {
    return this.#room.writable && action("act", label, work);
  }
}

/** @param {string} words */
const nothing = (words) => h("p.hint.nothing", null, words);

/** @param {Api.Lane} lane */
function lapse({ expires_at: expiresAt }) {
  return expiresAt && `${span((expiresAt - Date.now()) / 1000)} left`;
}
