// Agents that work unattended: how their last runs went, and the digest of each room.

import { api } from "../api.js";
import { h } from "../dom.js";
import { CLAIM_TONES, count, doing, moment, oneLine, roomLink } from "../format.js";
import { chip, command } from "../widgets.js";
import { address, ago, block, dim, link, table } from "./parts.js";

/** @import { Child } from "../dom.js" */

const SPANS = [[1, "1 hour"], [12, "12 hours"], [24, "1 day"], [168, "7 days"]];
const FRESH_MS = 4000;
/** @type {Record<string, string>} Any other outcome is bad. */
const TONES = { done: "good", running: "info", stopped: "plain", silent: "warn", held: "warn", limited: "warn" };

/** @type {import("./console.js").Screen} */
export const teams = async ({ shell, query, cached }) => {
  const [hours, who] = [Number(query.get("hours")) || 12, query.get("agent")];
  /** @type {[Api.Run[], Api.RoomDigest[]]} */
  const [runs, digests] = await cached(["teams", hours, who, Math.floor(Date.now() / FRESH_MS)], () =>
    Promise.all([api("GET", "/runs", { who, limit: who ? 50 : 12 }), api("GET", "/digest", { since: hours * 3600 })]));

  /** @param {Api.Run} run */
  const outcome = ({ outcome: word = "running" }) => chip(TONES[word] ?? "bad", word.replace("_", " "));
  /** @param {Api.Run} run */
  const cause = ({ news }) => Object.entries(news).map(([topic, seqs]) => [link(roomLink(topic, seqs[0]), shell.label(topic)), " "]);
  const agents = () => table("Agent|Now|Last runs|The newest", [...Map.groupBy(runs, (run) => run.agent.id)].map(([id, own]) => {
    const [{ agent, summary, started_at: startedAt }] = own;
    const [now] = shell.present([agent]);
    return {
      key: id,
      tone: now.problem ? "bad" : undefined,
      cells: [
        link(address("teams", { agent: id }), h("bdi", null, agent.name)),
        doing(now),
        h(".runs", { role: "img", "aria-label": own.toReversed().map((run) => run.outcome ?? "running").join(", ") }, own.toReversed()
          .map(({ outcome: word = "running", started_at: at }) => h("i", { "data-tone": TONES[word] ?? "bad", title: `${word}, ${moment(at)}` }))),
        [outcome(own[0]), " ", ago(startedAt), own[0].outcome !== "done" && [" · ", h("bdi", null, summary)]],
      ],
    };
  }).sort((a, b) => shell.names.get(a.key)?.localeCompare(shell.names.get(b.key) ?? "") ?? 0),
  ["No agent has been run yet. Start those of a team.toml:", command("station team up")]);
  const ofOne = () => table("Started|Program|Woken in|>Took|Outcome", runs.map((run) => ({
    key: run.id,
    cells: [ago(run.started_at), h("code", null, run.program), cause(run), run.ended_at && `${Math.round((run.ended_at - run.started_at) / 1000)} s`,
      [outcome(run), " ", h("bdi", null, run.summary)]],
  })), "It has had no run.");

  /** @param {Api.RoomDigest} digest */
  const room = ({ room_topic: topic, brake, waiting, stuck, failed, working, finished, run_count: runCount, left_out: leftOut }) => {
    /** @type {(tone: string, state: string, item: Api.Item, more: Child) => Parameters<typeof table>[1][0]} */
    const row = (tone, state, { seq, preview }, more) =>
      ({ key: `${state} ${seq}`, cells: [link(roomLink(topic, seq), h("bdi", null, oneLine(preview))), chip(tone, state), more] });
    const more = Object.values(leftOut).reduce((sum, number) => sum + number, 0);
    return block(shell.label(topic), [dim(count(runCount, "run"), more > 0 && `; at least ${more} more things are not listed`),
      (brake?.paused || brake?.left === 0) && chip("warn", brake.paused ? "Paused" : "Out of budget")],
    table("What|State|Detail", [
      ...waiting.map((item) => row("warn", "For you", item, h("bdi", null, `from ${item.author.name}`))),
      ...stuck.map(({ item, reason }) => row("bad", "Stuck", item, h("bdi", null, reason))),
      ...failed.map((run) => ({ key: run.id, cells: [link(address("teams", { agent: run.agent.id }), `A run of ${run.agent.name}`), outcome(run), h("bdi", null, run.summary)] })),
      ...working.map(({ item, reason }) => row("info", "Working", item, h("bdi", null, reason))),
      ...finished.map(({ task, result }) => row("good", "Finished", task,
        [chip(CLAIM_TONES[result.status], result.status, { "data-outline": true }), " ", h("bdi", null, `${result.author.name}: ${oneLine(result.preview)}`)])),
    ], "Nothing is open."));
  };

  return () => (who
    ? block(`Runs of ${shell.names.get(who) ?? who}`, link(address("teams"), "All agents"), ofOne())
    : [
      block("Agents", dim("the newest run is on the right"), agents()),
      h(".spans", null, h("h2.trail", null, "Digest"), SPANS.map(([length, label]) =>
        h("a", { href: address("teams", { hours: length }), "data-key": label, "aria-current": length === hours && "true" }, label))),
      digests.length ? digests.map(room) : h("p.hint", null, "Nothing was finished, failed or is open in that time."),
    ]);
};
