// Streams with their records, and groups with their workers and dead letters.

import { api } from "../api.js";
import { h } from "../dom.js";
import { count, moment, size, span, whole } from "../format.js";
import { action, chip, command, confirm, toast } from "../widgets.js";
import { address, ago, block, dim, entries, entry, figures, finder, input, link, loss, meter, payload, table, verbatim } from "./parts.js";

/** @import { Look, Screen } from "./console.js" */
/** @import { Shell } from "../shell.js" */

const PAGE = 25;
const FAR_BEHIND = 100;

/** @type {Screen} */
export const streams = async (look) => {
  const { shell, query } = look;
  const name = query.get("stream");
  if (name) {
    /** @type {Api.StreamInfo} */
    const stream = await api("GET", `/streams/${encodeURIComponent(name)}`);
    const group = stream.groups.find((each) => each.name === query.get("group"));
    return group ? ofGroup(look, stream, group) : ofStream(look, stream);
  }
  const found = /** @type {Api.StreamInfo[]} */ (await api("GET", "/streams")).filter((stream) => !stream.queue);
  return () => [
    found.some((stream) => stream.groups.length) && block("Groups", dim("lag is the jobs that are not done yet"), groupTable(shell, found)),
    block("Streams", null, table("Stream|Topics|>Records|>Size|Keeps", found.map((stream) => ({
      key: stream.name,
      cells: [link(address("streams", { stream: stream.name }), stream.name), patterns(stream), whole(stream.records), size(stream.bytes), keeps(stream)],
    })), ["There is no stream yet. Open one:", command("station streams open orders")])),
  ];
};

/** @param {Api.StreamInfo} stream */
const patterns = (stream) => h(".patterns", null, stream.patterns.map((pattern) => h("code", null, pattern)));

/** @param {Api.StreamInfo} stream */
const keeps = ({ max_age: age, max_bytes: bytes, keep_last: last }) =>
  [last && "each topic’s last", age && (age < 60 ? `${age} s` : span(age)), bytes && size(bytes)].filter(Boolean).join(", ") || "everything";

/** @type {(...steps: import("../dom.js").Child[]) => HTMLElement} */
export const trail = (...steps) => h("h2.trail", null, steps.map((step, at) => [at > 0 && dim(" / "), step]));

/**
 * Its tone, and its chips. The station says what is trouble.
 * @param {Shell} shell
 * @param {string} name A queue's, or `STREAM/GROUP`.
 * @param {{lag: number, held: number}} group
 */
export function stateOf(shell, name, { lag, held }) {
  const trouble = shell.trouble.filter(({ kind, subject }) => (kind === "group" || kind === "queue") && subject === name);
  const [tone, word] = lag - held > FAR_BEHIND ? ["warn", "Behind"] : held ? ["good", "Working"] : lag ? ["warn", "Waiting"] : ["good", "Done"];
  return trouble.length ? { tone: "bad", chips: trouble.map(({ state }) => [chip("bad", state), " "]) } : { tone, chips: chip(tone, word) };
}

/** @type {(shell: Shell, found: Api.StreamInfo[]) => import("../dom.js").Child} */
const groupTable = (shell, found) => table("Group|Lag|>Workers|>Dead letters|Last moved|State", found.flatMap((stream) => stream.groups.map((group) => {
  const { tone, chips } = stateOf(shell, `${stream.name}/${group.name}`, group);
  return {
    key: `${stream.name}/${group.name}`,
    tone,
    cells: [
      link(address("streams", { stream: stream.name, group: group.name }), `${stream.name} / ${group.name}`),
      meter(group.lag, stream.records, whole(group.lag)),
      whole(group.workers?.length ?? 0),
      loss(group.dead_letters),
      group.moved_at ? ago(group.moved_at) : "",
      chips,
    ],
  };
})).sort((a, b) => Number(b.tone === "bad") - Number(a.tone === "bad")));

/**
 * @param {Look} look
 * @param {Api.StreamInfo} stream
 */
async function ofStream({ shell, query, cached }, stream) {
  const { name, first_seq: first, last_seq: last } = stream;
  const pattern = query.get("pattern");
  const from = Math.max(first, Number(query.get("from")) || (pattern || stream.records <= PAGE ? 0 : last - PAGE + 1));
  /** @type {Api.StreamPage} */
  const { records, next_after_seq: reached } = await cached(["records", name, stream.created_at, from, pattern, first, last, stream.records],
    () => api("GET", `/streams/${name}/records`, { after_seq: from - 1, pattern, limit: PAGE }));
  /** @type {(label: string, seq: number) => HTMLElement} */
  const go = (label, seq) => h("a.act", { href: address("streams", { stream: name, from: Math.max(seq, 1), ...pattern && { pattern } }), "data-key": label }, label);
  return () => [
    trail(link(address("streams"), "Streams"), name),
    figures({ Topics: patterns(stream), Records: whole(stream.records), Size: size(stream.bytes), Seqs: stream.records > 0 && `${whole(first)} to ${whole(last)}`, Keeps: keeps(stream) }),
    stream.groups.length > 0 && block("Groups", null, groupTable(shell, [stream])),
    block("Records",
      [from > first && go("Older", from - PAGE), reached < last && go("Newer", reached + 1),
        finder("streams", { stream: name }, "Show", input("from", "From seq", query.get("from"), { type: "number", min: 1 }), input("pattern", "Topic or pattern", pattern))],
      entries(records.toReversed().map((record) => recordEntry(record)), stream.records ? "No record from there on matches." : "It holds no record.")),
  ];
}

/** @type {(record: Api.StreamRecord, tools?: import("../dom.js").Child) => HTMLElement} */
const recordEntry = (record, tools) => entry(record.seq,
  [h("b", null, `#${record.seq}`), h("code", null, record.topic), record.deliveries ? dim(count(record.deliveries, "delivery", "deliveries")) : null,
    h("time", null, moment(record.stored_at)), tools],
  record.headers, payload(record), record.reason && h(".reason", null, verbatim(record.reason)));

/**
 * @param {Shell} shell
 * @param {string} path
 * @param {string} what
 * @param {object} [which] Left out, it is all of them.
 */
export const deadLetterTools = (shell, path, what, which) => h(".acts", { "data-stop": what },
  action("act", which ? "Run again" : "Run all again", async () => toast(`${count(await shell.change("POST", `${path}/redrive`, which), "job")} will run again.`)),
  action("act", which ? "Discard" : "Discard all", () => confirm(`Discard ${what}?`, "What is discarded will never be run. This cannot be undone.",
    "Discard", () => shell.change("POST", `${path}/discard`, which))));

/** @param {Pick<Api.GroupInfo, "workers">} group */
export const workers = (group) => block("Workers", null, table("Name|Process|Since|>Holds", (group.workers ?? []).map(({ name, label, since, held }) => ({
  key: `${label} ${since}`, cells: [h("bdi", null, name), h("code", null, label), ago(since), whole(held)],
})), "No worker is connected."));

/**
 * @param {Look} look
 * @param {Api.StreamInfo} stream
 * @param {Api.GroupInfo} group
 */
async function ofGroup({ shell, query, cached }, stream, group) {
  const place = { stream: stream.name, group: group.name };
  const title = `${stream.name} / ${group.name}`;
  const path = `/streams/${stream.name}/groups/${group.name}/dead-letters`;
  const after = Number(query.get("after")) || 0;
  /** @type {Api.StreamRecord[]} */
  const dead = await cached(["dead", path, after, group.dead_letters, group.moved_at], () => api("GET", path, { after_seq: after }));
  return () => h(".screen", { "data-stop": title },
    trail(link(address("streams"), "Streams"), link(address("streams", { stream: stream.name }), stream.name), group.name),
    figures({
      State: stateOf(shell, `${stream.name}/${group.name}`, group).chips,
      Lag: whole(group.lag),
      Held: whole(group.held),
      Missed: loss(group.missed),
      "Last moved": group.moved_at ? ago(group.moved_at) : null,
      "Most deliveries": group.max_deliveries,
    }),
    workers(group),
    block("Dead letters",
      [after > 0 && link(address("streams", place), "First"), dead.length > PAGE && link(address("streams", { ...place, after: dead[PAGE - 1].seq }), "Next"),
        group.dead_letters > 0 && deadLetterTools(shell, path, `all ${count(group.dead_letters, "dead letter")} of ${title}`)],
      entries(dead.slice(0, PAGE).map((record) => recordEntry(record, deadLetterTools(shell, path, `dead letter #${record.seq} of ${title}`, { seqs: [record.seq] }))), after ? "There are no more." : "No job has failed for good.")));
}
