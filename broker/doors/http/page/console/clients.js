// What flows through the station, who is connected, and who cannot keep up.

import { api } from "../api.js";
import { h } from "../dom.js";
import { count, second, size, span, whole } from "../format.js";
import { action, chip, command, confirm } from "../widgets.js";
import { chart } from "./chart.js";
import { address, ago, block, dim, entry, figures, finder, input, link, loss, meter, table } from "./parts.js";
import { troubleLink } from "./trouble.js";

/** @import { Screen } from "./console.js" */

const CHARTS = /** @type {const} */ ([
  ["published", "Published", "events/s", "accent"],
  ["delivered", "Delivered", "events/s", "info"],
  ["dropped", "Dropped", "events/s", "bad"],
  ["room_entries", "In rooms", "entries/s", "violet"],
]);
const STATES = {
  ok: ["good", "Keeping up"],
  behind: ["warn", "Behind"],
  full: ["bad", "Full"],
  stalled: ["bad", "Stalled"],
  away: ["warn", "No link"],
  lost: ["bad", "Cut off"],
  closed: ["warn", "Closed"],
};
const LISTED = 200;

/** @type {Screen} */
export const activity = async ({ shell }) => {
  /** @type {[Api.Stats, Api.Rates[]]} */
  const [stats, history] = await Promise.all([api("GET", "/stats"), api("GET", "/stats/history")]);
  const newest = history.at(-1)?.sampled_at ?? 0;
  return () => [
    h("section.charts", { "aria-label": "Rates" }, CHARTS.map(([name, title, unit, tone]) =>
      chart({ title, unit, tone, total: stats[name] }, history.map((rates) => [(newest - rates.sampled_at) / 1000, rates[name]])))),
    figures({
      Connections: link(address("connections"), whole(stats.connections)),
      Subscriptions: whole(stats.subscriptions),
      "Waiting events": whole(stats.inbox_depth),
      "Their memory": size(stats.waiting_bytes ?? 0),
      Engine: stats.engine,
      Up: span(stats.uptime_seconds),
    }),
    shell.trouble.length > 0 && block("Trouble", null, h("ul", null, shell.trouble.map((each) =>
      entry(each.problem, [chip("bad", each.state), link(troubleLink(each), h("bdi", null, each.problem))], {})))),
    block("Inboxes", dim(stats.subscriptions > stats.inboxes.length ? `the fullest ${stats.inboxes.length} of ${whole(stats.subscriptions)}` : "the fullest first"),
      inboxes([...stats.lost ?? [], ...stats.inboxes], ["Nobody is subscribed. Try it:", command("station sub 'sensors.>'")])),
  ];
};

/** @type {Screen} */
export const connections = async ({ shell, query }) => {
  const match = query.get("match") ?? "";
  /** @type {[Api.ConnectionInfo[], Api.Stats]} */
  const [found, { lost = [], connections: total }] = await Promise.all([api("GET", "/connections", { match, limit: LISTED }), api("GET", "/stats")]);
  const ended = lost.filter((each) => `${each.connection} ${each.node} ${each.address} ${each.pattern}`.includes(match));
  /** @param {Api.ConnectionInfo} connection */
  const end = ({ id, name, key, transport, address: from }) => confirm(`End the connection of ${name}?`,
    `It comes from ${from} by ${transport}, and will be told that you ended it. It can connect again until you revoke the key “${key}”.`,
    "End connection", () => shell.change("DELETE", `/connections/${id}`));
  return () => [
    block("Connections",
      [dim(found.length === LISTED ? `the first ${LISTED} of ${whole(total)}` : count(found.length, "client")),
        finder("connections", {}, "Find", input("match", "Name, address, pattern", match))],
      table("Name|Key|From|Since|Subscriptions|>Dropped|", found.map((each) => ({
        key: each.id,
        tone: each.dropped ? "bad" : undefined,
        cells: [
          [link(address("connections", { match: each.id }), h("bdi", null, each.name)), " ", !each.linked && chip("warn", "No link")],
          h("bdi", null, each.key),
          [chip("plain", each.transport), " ", h("code", null, each.address)],
          ago(each.connected_at),
          each.subscriptions > 0 && h(".patterns", null, each.inboxes.slice(0, 3).map(({ pattern }) => h("code", null, pattern)), each.subscriptions > 3 && dim(`and ${whole(each.subscriptions - 3)} more`)),
          loss(each.dropped),
          action("act", "End", () => end(each), { "aria-label": `End ${each.name} at ${each.address}` }),
        ],
      })), match ? "No connection matches." : "Nobody is connected.")),
    found.length === 1 && found[0].subscriptions > 0 && block("Its subscriptions", null, inboxes(found[0].inboxes)),
    ended.length > 0 && block("Ended with a loss", dim("in the last ten minutes"), inboxes(ended)),
  ];
};

/**
 * @param {Api.SubscriptionStats[]} rows
 * @param {import("../dom.js").Child} [otherwise]
 */
const inboxes = (rows, otherwise) => table("Node|Subscription|Inbox|>Dropped|State", rows.map((inbox) => {
  const { node, connection = "", pattern, group, depth, capacity, dropped, ended_at: endedAt, state = "ok" } = inbox;
  const [tone, label] = state === "ok" && dropped ? ["warn", "Has dropped"] : STATES[state];
  return {
    key: JSON.stringify([connection, pattern, group, endedAt]),
    tone,
    cells: [
      [link(address("connections", { match: connection }), h("bdi", null, node)), " ", dim(inbox.address)],
      [h("code", null, pattern), group && dim(group === pattern ? " service" : ` group ${group}`)],
      !endedAt && meter(depth, capacity, `${whole(Math.min(depth, capacity))} / ${whole(capacity)}`),
      loss(dropped),
      [chip(tone, label), endedAt && dim(` at ${second(endedAt)}`)],
    ],
  };
}), otherwise);
