// Search in one room or in all. The query is in the address, so Back returns to the results.

import { api, coalesced } from "./api.js";
import { h, redraw } from "./dom.js";
import { KINDS, count, moment, roomLink } from "./format.js";
import { icon } from "./icons.js";
import { chip, empty } from "./widgets.js";

/** @import { Shell } from "./shell.js" */

const MOST = 50;
const PAUSE_MS = 200;
const FRESH_MS = 3500;
const BEFORE_CHARS = 60;
const SHOWN_CHARS = 280;

export class SearchView {
  title = "Search";
  address = "#/search";
  #shell;
  #form;
  #words;
  #timer = 0;
  #searchedAt = 0;
  #summary = h("p", { role: "status" });
  #results = h(".results");
  #search = coalesced(() => this.#run());

  /**
   * @param {Shell} shell
   * @param {URLSearchParams} given
   */
  constructor(shell, given) {
    this.#shell = shell;
    /** @type {(name: string, label: string, any: string, choices: string[][]) => HTMLElement} */
    const filter = (name, label, any, choices) => h("select", { name, "aria-label": label },
      [["", any], ...choices].map(([value, text]) => h("option", { value, selected: value === given.get(name) }, text)));
    const rooms = shell.rooms.filter((room) => room.joined).map((room) => [room.name, shell.label(room.name)]);
    const authors = [...new Set(shell.names.values())].sort().map((name) => [name, name]);
    this.#words = h("input", { type: "search", name: "text", value: given.get("text"), "aria-label": "Words", placeholder: "Words, names or paths", autocomplete: "off" });
    this.#form = h("form.search", {
      role: "search",
      oninput: () => {
        clearTimeout(this.#timer);
        this.#timer = setTimeout(this.#search, PAUSE_MS);
      },
      onsubmit: (event) => {
        event.preventDefault();
        this.#search();
      },
    },
      this.#words,
      filter("room", "Room", "Any room", rooms),
      filter("author", "Author", "Anyone", authors),
      filter("kind", "Kind", "Any kind", Object.entries(KINDS).map(([kind, { label }]) => [kind, label])));
    this.element = h(".column", null,
      h("header.bar", null, shell.bar("search", this.title, this.#summary)),
      h(".sheet", null, this.#form, this.#results));
    this.#search();
  }

  // So that an error goes when the station is back, and a hit when it is redacted.
  async refresh() {
    if (Date.now() - this.#searchedAt > FRESH_MS) await this.#search();
  }

  write() {
    this.#words.focus();
  }

  close() {
    clearTimeout(this.#timer);
  }

  async #run() {
    const given = /** @type {[string, string][]} */ ([...new FormData(this.#form)]).filter(([, value]) => value.trim());
    const values = Object.fromEntries(given);
    if (this.#shell.view === this) history.replaceState(null, "", `${this.address}?${new URLSearchParams(given)}`);
    this.#searchedAt = Date.now();
    if (!values.text && !values.author && !values.kind) {
      return this.#show("nothing asked", "", () => empty("Search your rooms", h("p", null, "A message matches if it has every word. Identifiers and paths, such as auth.py, work too.")));
    }
    try {
      /** @type {Api.Message[]} */
      const found = await api("GET", "/search", { ...values, limit: MOST });
      const summary = found.length < MOST ? count(found.length, "message") : `The newest ${MOST}. Add a word or a filter for older ones.`;
      this.#show([found, values], summary, () => found.length
        ? h("ul", { "aria-label": "Results" }, found.map((entry) => this.#hit(entry, values.text ?? "")))
        : empty("Nothing matches", h("p", null, "Only rooms that you are in are searched.")));
    } catch (error) {
      this.#show(error.message, "", () => h("p.problem", { role: "alert" }, error.message));
    }
  }

  /** @type {(data: unknown, summary: string, build: () => HTMLElement) => void} */
  #show = (data, summary, build) => redraw(this.#results, data, () => {
    this.#summary.textContent = summary;
    return build();
  });

  /**
   * @param {Api.Message} entry
   * @param {string} query
   */
  #hit({ room_topic: topic, seq, author, kind, sent_at: sentAt, text }, query) {
    const { tone, label } = KINDS[kind] ?? {};
    return h("li", null, h("a.hit", { href: roomLink(topic, seq), "data-key": `${topic} ${seq}` },
      h("header", null,
        h("bdi.author", null, author.name),
        tone && chip(tone, label),
        h("span.where", null, icon("hash"), h("bdi", null, this.#shell.label(topic))),
        h("time", null, moment(sentAt))),
      h("p", { dir: "auto" }, excerpt(text, query))));
  }
}

/**
 * The text around its first match, with the words marked.
 * @param {string} text
 * @param {string} query
 */
function excerpt(text, query) {
  const words = query.match(/[\p{L}\p{M}\p{N}]+/gu);
  const any = new RegExp(`(${words?.sort((a, b) => b.length - a.length).join("|") ?? "(?!)"})`, "iu");
  const start = Math.max(0, text.search(any) - BEFORE_CHARS);
  const end = start + SHOWN_CHARS;
  const parts = text.slice(start, end).split(any).map((part, at) => (at % 2 ? h("mark", null, part) : part));
  return [start > 0 && "…", parts, end < text.length && "…"];
}
