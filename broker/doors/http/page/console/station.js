// For the owner: what flows through the station, and who cannot keep up.

import { api, coalesced } from "../api.js";
import { Chart, WINDOW_SECONDS } from "./chart.js";
import { h, put, redraw } from "../dom.js";
import { count, span, whole } from "../format.js";
import { streamTable } from "./station-streams.js";
import { chip, command, empty } from "../widgets.js";

/** @typedef {Api.SubscriptionStats & {dropping: boolean}} Inbox */

const SAMPLE_MS = 1000;
const RECENT_SAMPLES = 5;

// Kept while the page is open, so that a look at a room does not clear the plots.
/** @type {Api.Stats[]} */
let samples = [];

export class StationView {
  title = "Activity";
  address = "#/station";
  #charts = new Map(/** @type {const} */ ([
    ["published", new Chart("Published", "events/s", "accent")],
    ["delivered", new Chart("Delivered", "events/s", "info")],
    ["dropped", new Chart("Dropped", "events/s", "bad")],
    ["room_entries", new Chart("In rooms", "entries/s", "violet")],
  ]));
  #summary = h("p");
  #inboxes = h("section.inboxes", { "aria-label": "Inboxes" });
  #streams = h("section.inboxes.streams", { "aria-label": "Streams", hidden: true });
  #timer;

  /** @param {import("../shell.js").Shell} shell */
  constructor(shell) {
    this.element = h(".column", null,
      h("header.bar", null, shell.bar("pulse", "Station activity", this.#summary)),
      h(".activity", { tabindex: 0 },
        h(".charts", null, [...this.#charts.values()].map((chart) => chart.element)), this.#inboxes, this.#streams),
    );
    // A failure shows as the banner of a lost link.
    const sample = coalesced(() => Promise.allSettled([
      api("GET", "/stats").then((stats) => this.#add(stats)),
      api("GET", "/streams").then((streams) => this.#list(streams)),
    ]));
    this.#timer = setInterval(() => document.hidden || sample(), SAMPLE_MS);
    sample();
  }

  close() {
    clearInterval(this.#timer);
  }

  /** @param {Api.StreamInfo[]} streams */
  #list(streams) {
    this.#streams.hidden = !streams.length;
    redraw(this.#streams, streams, () => streamTable(streams));
  }

  /** @param {Api.Stats} stats */
  #add(stats) {
    const now = stats.uptime_seconds;
    const restarted = now <= (samples.at(-1)?.uptime_seconds ?? 0);
    samples = restarted ? [] : samples.filter((old) => now - old.uptime_seconds <= WINDOW_SECONDS);
    samples.push(stats);
    for (const [counter, chart] of this.#charts) {
      const points = samples.slice(1).map((later, at) => [
        now - later.uptime_seconds,
        (later[counter] - samples[at][counter]) / (later.uptime_seconds - samples[at].uptime_seconds),
      ]);
      chart.draw(points, stats[counter]);
    }
    const facts = [count(stats.connections, "connection"), count(stats.subscriptions, "subscription")];
    put(this.#summary, [...facts, `engine ${stats.engine}`, `up ${span(now)}`].join(" · "));
    const before = lossesOf(samples.at(-RECENT_SAMPLES) ?? samples[0]);
    const losses = lossesOf(stats);
    const rows = [...(stats.lost ?? []), ...stats.inboxes].map((inbox) => {
      const growing = losses.get(keyOf(inbox)) > (before.get(keyOf(inbox)) ?? 0);
      return { ...inbox, dropping: inbox.dropped > 0 && growing };
    });
    redraw(this.#inboxes, [rows, stats.subscriptions], () => inboxes(rows, stats.subscriptions));
  }
}

/** @param {Api.SubscriptionStats} inbox */
const keyOf = ({ node, pattern, group }) => JSON.stringify([node, pattern, group]);

/** @param {Api.Stats} stats */
function lossesOf({ inboxes }) {
  const losses = new Map();
  for (const inbox of inboxes) losses.set(keyOf(inbox), (losses.get(keyOf(inbox)) ?? 0) + inbox.dropped);
  return losses;
}

/**
 * @param {Inbox[]} rows
 * @param {number} subscriptions
 */
function inboxes(rows, subscriptions) {
  if (!rows.length) {
    return empty("Nobody is subscribed",
      h("p", null, "Each subscription will show here with the depth of its inbox. Try one:"),
      command("station sub 'sensors.>'"));
  }
  const open = rows.filter(({ state }) => state !== "lost").length;
  const columns = ["Node", "Subscription", "Inbox", "Dropped", "State"];
  return [
    h("h2", null, "Inboxes", h("span.hint", null,
      subscriptions > open ? `the fullest ${open} of ${whole(subscriptions)}` : "the fullest first")),
    h("table", null,
      h("thead", null, h("tr", null, columns.map((title) => h("th", { scope: "col" }, title)))),
      h("tbody", null, rows.map(row)),
    ),
  ];
}

const STATES = {
  ok: ["good", "Keeping up"],
  behind: ["warn", "Behind"],
  full: ["bad", "Full"],
  stalled: ["bad", "Stalled"],
  away: ["warn", "No link"],
  lost: ["bad", "Cut off"],
};

/** @param {Inbox} inbox */
function row({ node, pattern, group, depth, capacity, dropped, dropping, state = "ok" }) {
  const present = state !== "away" && state !== "lost";
  const [tone, label] = dropping && present ? ["bad", "Dropping"] : STATES[state];
  return h("tr", { "data-tone": tone },
    h("td", null, h("bdi", null, node)),
    h("td", null, h("code", null, pattern), group && h("span.hint", null, ` group ${group}`)),
    h("td", null, h(".depth", null,
      h(".meter", { "--filled": Math.min(1, depth / capacity) }),
      h("span", null, `${whole(depth)} / ${whole(capacity)}`))),
    h("td", { "data-lost": dropped > 0 }, whole(dropped)),
    h("td", null, chip(tone, label)),
  );
}
