// The console: it shows the screen that the address names, and keeps that fresh.

import { coalesced, ignoreRefusal } from "../api.js";
import { all, h, redraw } from "../dom.js";
import { second } from "../format.js";
import { empty } from "../widgets.js";
import { activity, connections } from "./clients.js";
import { network } from "./network.js";
import { address, patch } from "./parts.js";
import { queues } from "./queues.js";
import { streams } from "./streams.js";
import { teams } from "./teams.js";
import { topics } from "./topics.js";

/** @import { Child } from "../dom.js" */
/** @import { Shell } from "../shell.js" */
/**
 * @typedef {object} Look
 * @property {Shell} shell
 * @property {URLSearchParams} query
 * @property {<T>(key: unknown[], fetch: () => Promise<T>) => Promise<T>} cached Fetches again only
 *   once the key has changed. Its first part names the thing.
 */
/** @typedef {(look: Look) => Promise<() => Child>} Screen It fetches, and returns how to draw that. */

const SAMPLE_MS = 1000;
/** @type {Record<string, {title: string, screen: Screen, troubles: Api.Trouble["kind"][]}>} */
const SCREENS = {
  "": { title: "Activity", screen: activity, troubles: [] },
  topics: { title: "Topics", screen: topics, troubles: [] },
  connections: { title: "Connections", screen: connections, troubles: ["subscription"] },
  streams: { title: "Streams", screen: streams, troubles: ["group"] },
  queues: { title: "Queues", screen: queues, troubles: ["queue"] },
  teams: { title: "Teams", screen: teams, troubles: ["agent"] },
  network: { title: "Network", screen: network, troubles: ["uplink", "station"] },
};

export class ConsoleView {
  address = "#/station";
  #shell;
  #name = "";
  #query = new URLSearchParams();
  /** @type {{draw: () => Child, at: number} | null} */
  #shown = null;
  /** @type {string | null} */
  #refusal = null;
  /** @type {Map<unknown, [string, any]>} */
  #cache = new Map();
  #bar = h("header.bar");
  #age = h("p");
  #tabs = h("nav.screens", { "aria-label": "Console" });
  #sheet = h(".console", { tabindex: 0 });
  element = h(".column", null, this.#bar, this.#tabs, this.#sheet);
  refresh = coalesced(() => this.#load());
  #timer = setInterval(() => document.hidden || this.refresh().then(() => this.#shell.draw()), SAMPLE_MS);

  /** @param {Shell} shell */
  constructor(shell) {
    this.#shell = shell;
  }

  // The others need the owner's key.
  get #open() {
    return this.#shell.session.owner ? Object.keys(SCREENS) : ["teams"];
  }

  get title() {
    return SCREENS[this.#name].title;
  }

  /**
   * @param {string} name
   * @param {URLSearchParams} query
   */
  follow(name, query) {
    const known = this.#open.includes(name) ? name : this.#open[0];
    if (known !== this.#name) {
      [this.#shown, this.#refusal] = [null, null];
      this.#cache.clear();
    }
    // Or what is selected would hold the old screen in place.
    getSelection()?.removeAllRanges();
    [this.#name, this.#query] = [known, query];
  }

  close() {
    clearInterval(this.#timer);
  }

  write() {
    all(this.#sheet, "input")[0]?.focus();
  }

  draw() {
    const { offline, needs, bar } = this.#shell;
    redraw(this.#bar, true, () => bar("pulse", "Console", this.#age));
    this.#age.textContent = offline && this.#shown ? `As it was at ${second(this.#shown.at)}` : location.host;
    const tabs = this.#open.map((name) =>
      ({ name, title: SCREENS[name].title, calling: needs.trouble.filter(({ kind }) => SCREENS[name].troubles.includes(kind)).length }));
    redraw(this.#tabs, [tabs, this.#name], () => tabs.map(({ name, title, calling }) =>
      h("a", { href: address(name), "data-key": title, "aria-current": name === this.#name && "page" },
        title, calling > 0 && h("b.badge", null, calling, h("span.unseen", null, " in trouble")))));
    if (this.#refusal) patch(this.#sheet, empty("This cannot be shown", h("p", { role: "alert" }, this.#refusal)));
    else if (this.#shown) patch(this.#sheet, h(".screen", { "data-stop": this.#name }, this.#shown.draw()));
    else patch(this.#sheet, offline ? empty("This will show when the station is back") : h("p.hint", null, "Looking…"));
  }

  async #load() {
    const [name, query] = [this.#name, this.#query];
    /** @type {Look["cached"]} */
    const cached = async (key, fetch) => {
      if (this.#cache.get(key[0])?.[0] !== JSON.stringify(key)) this.#cache.set(key[0], [JSON.stringify(key), await fetch()]);
      return this.#cache.get(key[0])?.[1];
    };
    try {
      const [draw] = await Promise.all([SCREENS[name].screen({ shell: this.#shell, query, cached }), this.#shell.findTrouble()]);
      if (query === this.#query) [this.#shown, this.#refusal] = [{ draw, at: Date.now() }, null];
    } catch (error) {
      ignoreRefusal(error);
      if (query === this.#query && !error.transient) this.#refusal = error.message;
    }
  }
}
