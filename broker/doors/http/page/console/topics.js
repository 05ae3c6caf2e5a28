// The tree of topics, the events of one of them, and publishing or asking by hand.

import { api } from "../api.js";
import { h, put } from "../dom.js";
import { compact, count, second, size, whole } from "../format.js";
import { icon } from "../icons.js";
import { action, chip, command, field, iconButton } from "../widgets.js";
import { address, block, dim, entries, entry, finder, input, meter, payload, table, verbatim } from "./parts.js";

/** @import { Look, Screen } from "./console.js" */

const REST = "(the rest)";
const OPEN_BRANCHES = 12;
const KEPT_EVENTS = 100;

/** @type {Screen} */
export const topics = async (look) => {
  const { query } = look;
  const open = query.getAll("open").slice(-OPEN_BRANCHES);
  const pattern = query.get("watch");
  const [watch, ...levels] = await Promise.all([
    pattern ? watching(look, pattern) : null,
    ...["", ...open].map((under) => /** @type {Promise<Api.Branch[]>} */ (api("GET", "/topics", { under }))),
  ]);
  const busiest = Math.max(...levels[0].map(({ rate }) => rate));
  /** @type {(branches: string[], watched: string | null) => string} */
  const to = (branches, watched) => address("topics", new URLSearchParams([...branches.map((name) => ["open", name]), ...watched ? [["watch", watched]] : []]));

  /** @type {(level: Api.Branch[], depth: number) => Parameters<typeof table>[1]} */
  const rows = (level, depth) => level.flatMap(({ name, rate, below, publishers = [], subscribers = [], subscriptions = 0 }) => {
    const at = open.indexOf(name);
    const word = name.slice(name.lastIndexOf(".") + 1);
    const watched = below ? `${name}.>` : name;
    const toggle = below > 0 && h("a.twist", {
      href: to(at < 0 ? [...open, name] : open.filter((each) => each !== name && !each.startsWith(`${name}.`)), pattern),
      "aria-label": `${at < 0 ? "Open" : "Close"} ${name}`,
      "data-key": "twist",
      "data-open": at >= 0,
    }, icon("back"));
    return [{
      key: name,
      tone: watched === pattern ? "accent" : undefined,
      cells: [
        h(".branch", { "--depth": depth }, toggle || h("span.twist"),
          word === REST ? dim(word) : h("a", { href: to(open, watched), "data-key": "watch", title: `Watch ${watched}` }, h("code", null, word)),
          below > 0 && dim(whole(below))),
        meter(rate, busiest, rate >= 0.05 ? compact(rate) : "–"),
        publishers.length > 0 && h("bdi", null, publishers.join(", ")),
        subscriptions ? [h("bdi", null, subscribers.join(", ")), subscriptions > subscribers.length && dim(` ${whole(subscriptions)} in all`)] : word !== REST && dim("none"),
      ],
    }, ...at < 0 ? [] : rows(levels[at + 1], depth + 1)];
  });

  // The form's topic follows what is watched, until the person has typed one.
  const topic = pattern?.replace(/[*>].*/, "") ?? "";
  document.querySelector(".sender [name=topic]")?.setAttribute("value", topic);
  return () => h(".split", { "data-watching": Boolean(watch) },
    block("Topics", finder("topics", {}, "Watch", input("watch", "Topic or pattern", pattern, { required: true })),
      table("Topic|Events/s|Publishers|Subscribers", rows(levels[0], 0),
        ["Nothing has been published since you began to look. Try it:", command("station pub sensors.hall 21.5")])),
    h(".beside", null, watch?.(to(open, null)), block("Publish or ask", null, sender(topic))));
};

/**
 * @param {Look} look
 * @param {string} pattern
 */
async function watching({ shell, cached }, pattern) {
  const kept = await cached(["watch", pattern], async () => ({ events: /** @type {Api.Sighting[]} */ ([]), seen: 0, startedAt: 0, paused: false }));
  /** @type {Api.Sample} */
  const sample = await api("GET", `/topics/${encodeURIComponent(pattern)}/sample`, { after: kept.seen });
  if (kept.startedAt && sample.started_at !== kept.startedAt) Object.assign(kept, { events: [], seen: 0 });
  else if (!kept.paused) Object.assign(kept, { events: [...sample.events.reverse(), ...kept.events].slice(0, KEPT_EVENTS), seen: sample.seen });
  kept.startedAt = sample.started_at;
  const pause = () => {
    kept.paused = !kept.paused;
    shell.draw();
  };
  /** @param {string} away */
  return (away) => block("Events",
    [h("code", null, pattern), dim(`${whole(sample.seen)} since ${second(sample.started_at)}`),
      action("act", kept.paused ? "Go on" : "Pause", pause, { "data-of": pattern }), iconButton("close", "Stop watching", () => (location.hash = away), { "data-of": away })],
    h(".events", { tabindex: 0 }, entries(kept.events.flatMap((each, at) => {
      const passed = (kept.events[at - 1]?.number ?? kept.seen + 1) - each.number - 1;
      return [
        passed > 0 && h("li.divider", { "data-stop": `gap ${each.number}` }, `${count(passed, "event")} not shown`),
        entry(each.number,
          [h("code", null, each.topic), each.request && chip("violet", "request"), h("bdi", null, each.sender), dim(size(each.size)), h("time", null, second(each.seen_at))],
          each.headers, verbatim(each.text, each.cut)),
      ];
    }), "Waiting for an event…")));
}

/** @param {string} suggested */
function sender(suggested) {
  const outcome = h(".outcome", { role: "status" });
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  async function onsubmit(event) {
    event.preventDefault();
    const { topic, body, type, lines, way } = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(event.target, event.submitter)));
    try {
      const headers = lines.split("\n").filter((line) => line.trim()).map((line) => {
        const [, name, value] = line.match(/^\s*([\w.-]+)\s*:(.*)/) ?? [];
        if (!name) throw new Error(`Write a header as “name: value”, not “${line}”.`);
        return [`station-header-${name}`, String.fromCharCode(...new TextEncoder().encode(value.trim()))];
      });
      put(outcome, dim("Sending…"));
      /** @type {Api.TopicReply | null} */
      const reply = await api("POST", `/topics/${encodeURIComponent(topic.trim())}${way}`, new Blob([body], { type }), Object.fromEntries(headers));
      put(outcome, reply
        ? h("ul", null, entry(0, [chip("good", "Reply")], reply.headers, payload(reply)))
        : dim(`Published at ${second(Date.now())}.`));
    } catch (error) {
      put(outcome, h("p.problem", null, error.message));
    }
  }
  return h("form.sender", { onsubmit },
    field("Topic", { name: "topic", required: true, value: suggested, autocapitalize: "none" }),
    h("label.field", null, "Payload as", h("select", { name: "type" },
      h("option", { value: "application/json" }, "JSON"), h("option", { value: "text/plain" }, "Text"))),
    h("label.field", null, "Payload", h("textarea", { name: "body", rows: 2, spellcheck: "false" })),
    h("label.field", null, "Headers", h("textarea", { name: "lines", rows: 2, placeholder: "name: value", spellcheck: "false" })),
    h(".buttons", null,
      h("button.button", { name: "way", value: "", "data-tone": "main" }, "Publish"),
      h("button.button", { name: "way", value: "/request" }, "Send a request")),
    outcome);
}
