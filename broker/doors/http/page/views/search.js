// Search in one room or in all. The query is in the address, so Back returns to the results.

import { api, coalesced } from "../api.js";
import { all, h, redraw } from "../dom.js";
import { KINDS, count, moment, roomLink } from "../format.js";
import { icon } from "../icons.js";
import { action, chip, empty } from "../widgets.js";

/** @import { Shell } from "../shell.js" */

const PAGE = 50;
const PAGES = 20;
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
  #pages;
  /** @type {string | null} The hit to come back to. */
  #place;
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
    this.#pages = Math.min(Number(given.get("pages")) || 1, PAGES);
    this.#place = given.get("at");
    /** @type {(name: string, label: string, any: string, choices: string[][]) => HTMLElement} */
    const filter = (name, label, any, choices) => h("select", { name, "aria-label": label },
      [["", any], ...choices].map(([value, text]) => h("option", { value, selected: Boolean(value) && [value, text].includes(given.get(name) ?? "") }, text)));
    const rooms = shell.rooms.filter((room) => room.joined).map((room) => [room.name, shell.label(room.name)]);
    const authors = [...shell.names].sort((a, b) => a[1].localeCompare(b[1]))
      .map(([id, name]) => [id, shell.agents.some((who) => who.id === id && who.revoked) ? `${name} (revoked)` : name]);
    this.#words = h("input", { type: "search", name: "text", value: given.get("text"), "aria-label": "Words", placeholder: 'Words, paths or a "phrase"', autocomplete: "off" });
    this.#form = h("form.search", {
      role: "search",
      oninput: () => {
        this.#pages = 1;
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
    const address = `${this.address}?${new URLSearchParams(given)}${this.#pages > 1 ? `&pages=${this.#pages}` : ""}`;
    if (this.#shell.view === this && location.hash.startsWith(this.address)) history.replaceState(null, "", address);
    this.#searchedAt = Date.now();
    if (!values.text && !values.author && !values.kind) {
      return this.#show("nothing asked", "", () => empty("Search your rooms", h("p", null, "A message matches if it has every word. Identifiers and paths, such as auth.py, work too. Put a phrase in double quotes.")));
    }
    try {
      /** @type {Api.Message[][]} */
      const pages = await Promise.all(Array.from({ length: this.#pages }, (_, at) => api("GET", "/search", { ...values, limit: PAGE, offset: at * PAGE })));
      const found = [...new Map(pages.flat().map((entry) => [placeOf(entry), entry])).values()];
      const more = pages.at(-1)?.length === PAGE;
      const older = () => {
        this.#pages = pages.length + 1;
        return this.#search();
      };
      this.#show([found, values], more ? `The newest ${found.length}` : count(found.length, "message"), () => (found.length
        ? h("div", null,
          h("ul", { "aria-label": "Results" }, found.map((entry) => this.#hit(entry, values.text ?? "", address))),
          more && (pages.length < PAGES ? action("button", "Show older ones", older) : h("p.hint", null, "Add a word or a filter for older ones.")))
        : empty("Nothing matches", this.#reasons(values).map((reason) => h("p", null, reason)))));
      const left = all(this.#results, ".hit").find((hit) => hit.dataset.key === this.#place);
      this.#place = null;
      left?.scrollIntoView({ block: "center" });
      left?.focus({ preventScroll: true });
    } catch (error) {
      this.#show(error.message, "", () => h("p.problem", { role: "alert" }, error.message));
    }
  }

  /** @param {Record<string, string>} values */
  #reasons({ text = "", room, author, kind }) {
    const filters = [room && "room", author && "author", kind && "kind"].filter(Boolean);
    const others = this.#shell.rooms.filter((each) => !each.joined).length;
    if (text && !WORDS.test(text)) return ["Search looks for letters and digits, and passes over all other signs."];
    return [
      text && (text.includes('"') ? "The words of a phrase must stand together, in that order." : "A message must have every word, and whole: “deploy” does not find “deployed”."),
      filters.length > 0 && `Only the chosen ${new Intl.ListFormat("en").format(/** @type {string[]} */ (filters))} counted.`,
      !room && others > 0 && `You are not in ${count(others, "room")}, and only yours are searched.`,
      "Findings and the station’s notes are not searched.",
    ].filter(Boolean);
  }

  /** @type {(data: unknown, summary: string, build: () => HTMLElement) => void} */
  #show = (data, summary, build) => redraw(this.#results, data, () => {
    this.#summary.textContent = summary;
    return build();
  });

  /**
   * @param {Api.Message} entry
   * @param {string} query
   * @param {string} address Of these results.
   */
  #hit(entry, query, address) {
    const { room_topic: topic, seq, author, kind, sent_at: sentAt, lane, files = [] } = entry;
    const text = [entry.text, lane, ...files.map((file) => file.name)].filter(Boolean).join(" · ");
    const { tone, label } = KINDS[kind] ?? {};
    const onclick = () => history.replaceState(null, "", `${address}&${new URLSearchParams({ at: placeOf(entry) })}`);
    return h("li", null, h("a.hit", { href: `${roomLink(topic, seq)}?${new URLSearchParams({ mark: query })}`, "data-key": placeOf(entry), onclick },
      h("header", null,
        h("bdi.author", null, author.name),
        tone && chip(tone, label),
        h("span.where", null, icon("hash"), h("bdi", null, this.#shell.label(topic))),
        h("time", null, moment(sentAt))),
      h("p", { dir: "auto" }, excerpt(text, query))));
  }
}

/** @param {Api.Message} entry */
const placeOf = (entry) => `${entry.room_topic} ${entry.seq}`;

const LETTER = String.raw`[\p{L}\p{M}\p{N}]`;
const WORDS = new RegExp(`${LETTER}+`, "u");
// Scripts without spaces have no edges of words.
const SPACED = String.raw`[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}\d]`;

// Finds each piece of a query, such as a word, `auth.py` or a phrase.
/** @param {string} query */
function matcher(query) {
  const pieces = (query.replace(/[“”„]/g, '"').match(/"[^"]*"|[^\s"]+/g) ?? [])
    .map((piece) => piece.match(new RegExp(WORDS, "gu"))?.join(String.raw`[^\p{L}\p{M}\p{N}]+`) ?? "(?!)");
  const edge = `(?:(?<!${SPACED})|(?!${SPACED}))`;
  return new RegExp(`${edge}(${pieces.sort((a, b) => b.length - a.length).join("|") || "(?!)"})${edge}`, "giu");
}

/**
 * Marks what a search found in a message that is drawn already.
 * @param {Element | null} element
 * @param {string} query
 */
export function markMatches(element, query) {
  for (const node of [...element?.childNodes ?? []]) {
    if (node instanceof Element) markMatches(node, query);
    else node.replaceWith(...marked(node.textContent ?? "", query));
  }
}

/** @type {(text: string, query: string) => (string | HTMLElement)[]} */
const marked = (text, query) => text.split(matcher(query)).map((part, at) => (at % 2 ? h("mark", null, part) : part));

/**
 * The text around its first match, with the words marked.
 * @param {string} text
 * @param {string} query
 */
function excerpt(text, query) {
  const start = Math.max(0, text.search(matcher(query)) - BEFORE_CHARS);
  const end = start + SHOWN_CHARS;
  return [start > 0 && "…", marked(text.slice(start, end), query), end < text.length && "…"];
}
