// Queues, with their jobs, workers and schedules.

import { api } from "../api.js";
import { h } from "../dom.js";
import { count, moment, size, whole } from "../format.js";
import { action, chip, command, confirm } from "../widgets.js";
import { address, ago, block, dim, entries, entry, figures, finder, input, link, loss, meter, payload, table, verbatim } from "./parts.js";
import { deadLetterTools, stateOf, trail, workers } from "./streams.js";

/** @import { Look, Screen } from "./console.js" */
/** @import { Shell } from "../shell.js" */

const PAGE = 25;
const TONES = { running: "info", waiting: "warn", failed: "bad", done: "good", cancelled: "plain" };

/** @type {(shell: Shell, queue: Api.QueueInfo) => ReturnType<typeof stateOf>} */
const standing = (shell, { name, waiting, running }) => stateOf(shell, name, { lag: waiting + running, held: running });

/** @type {Screen} */
export const queues = async (look) => {
  const name = look.query.get("queue");
  if (name) return ofQueue(look, await api("GET", `/queues/${encodeURIComponent(name)}`));
  /** @type {Api.QueueInfo[]} */
  const found = await api("GET", "/queues");
  const longest = Math.max(100, ...found.map((queue) => queue.waiting));
  return () => block("Queues", null, table("Queue|Waiting|>Running|>Done|>Dead letters|>Workers|State", found.map((queue) => {
    const { tone, chips } = standing(look.shell, queue);
    return {
      key: queue.name,
      tone,
      cells: [link(address("queues", { queue: queue.name }), queue.name), meter(queue.waiting, longest, whole(queue.waiting)),
        whole(queue.running), whole(queue.done), loss(queue.dead_letters), whole(queue.workers.length), chips],
    };
  }), ["There is no queue yet. Open one:", command("station queues open images")]));
};

/**
 * @param {Look} look
 * @param {Api.QueueInfo} queue
 */
async function ofQueue({ shell, query }, queue) {
  const { name } = queue;
  const path = `/queues/${name}`;
  const [id, after, state] = [query.get("job"), query.get("after"), query.get("state") ?? (queue.dead_letters ? "failed" : "running")];
  // Or the list would turn into another when its last dead letter goes, or a first one comes.
  query.set("state", state);
  /** @type {[{jobs: Api.JobJson[], next_after?: string | null, refusal?: string}, Api.ScheduleInfo[]]} */
  const [{ jobs, next_after: next, refusal }, schedules] = await Promise.all([
    id ? api("GET", `${path}/jobs/${encodeURIComponent(id)}`).then((job) => ({ jobs: [job] }), (error) => {
      if (error.transient) throw error;
      return { jobs: [], refusal: error.message };
    }) : api("GET", `${path}/jobs`, { state, after, limit: PAGE }),
    api("GET", `${path}/schedules`),
  ]);
  /** @type {(more: Record<string, string>) => string} */
  const to = (more) => address("queues", { queue: name, ...more });
  /** @type {Record<string, number | undefined>} */
  const counts = { running: queue.running, waiting: queue.waiting, failed: queue.dead_letters };

  /** @param {Api.JobJson} job */
  const cancel = ({ id: which, topic }) => confirm(`Cancel job ${which} of ${name}?`, `It is a job on ${topic}. Whoever waits for its result is told that it was cancelled.`,
    "Cancel job", async () => {
      if (!await shell.change("POST", `${path}/jobs/${which}/cancel`)) throw new Error("It has finished meanwhile, so nothing was cancelled.");
    });
  /** @type {(label: string, value: import("../dom.js").Child) => HTMLElement} */
  const part = (label, value) => h(".part", { "data-stop": label }, dim(label), value);
  /** @param {Api.JobJson} job */
  const show = (job) => entry(job.id,
    [link(to({ job: job.id }), h("code", null, job.id)), chip(TONES[job.state], job.state), h("code", null, job.topic), job.key && dim(`key ${job.key}`),
      job.deliveries > 1 && dim(count(job.deliveries, "delivery", "deliveries")), ago(job.finished_at ?? job.submitted_at),
      job.state === "failed" ? deadLetterTools(shell, path, `job ${job.id} of ${name}`, { ids: [job.id] })
        : !job.finished_at && h(".acts", null, action("act", "Cancel", () => cancel(job)))],
    {},
    job.payload !== null && part("Payload", payload(job)),
    job.progress !== null && job.state !== "done" && part("Progress", payload({ payload: job.progress, encoding: job.progress_encoding })),
    job.state === "done" && part("Result", payload({ payload: job.result, encoding: job.result_encoding })),
    job.error && part(job.state === "failed" ? "Error" : "Last error", h(".reason", null, verbatim(job.traceback ? `${job.error}\n\n${job.traceback}` : job.error))));

  return () => h(".screen", { "data-stop": name },
    trail(link(address("queues"), "Queues"), name),
    figures({
      State: standing(shell, queue).chips,
      Done: whole(queue.done),
      Failed: loss(queue.failed),
      Cancelled: whole(queue.cancelled),
      Size: size(queue.bytes),
      "Last moved": ago(queue.moved_at),
      Rate: queue.rate && `${queue.rate} a second`,
    }),
    block("Jobs",
      [h(".spans", null, Object.keys(TONES).map((each) => h("a", { href: to({ state: each }), "data-key": each, "aria-current": !id && each === state && "true" },
        each, counts[each] !== undefined && ` ${whole(counts[each])}`))),
      next && link(to({ state, after: next }), "Next"),
      !id && state === "failed" && queue.dead_letters > 0 && deadLetterTools(shell, path, `all ${count(queue.dead_letters, "dead letter")} of ${name}`),
      finder("queues", { queue: name }, "Find", input("job", "A job’s id", id))],
      entries(jobs.map(show), refusal ?? (after ? "There are no more." : `No job is ${state}.`))),
    workers(queue),
    schedules.length > 0 && block("Schedules", null, table("Name|Topic|When|Next tick|Last job", schedules.map((each) => ({
      key: each.name,
      tone: each.error ? "bad" : undefined,
      cells: [each.name, h("code", null, each.topic), each.cron ? [h("code", null, each.cron), " ", dim(each.timezone ?? "UTC")] : `every ${each.every} s`,
        [moment(each.next_at), " ", ago(each.next_at)], [each.last_job && link(to({ job: each.last_job }), h("code", null, each.last_job)), each.error && h("p.problem", null, each.error)]],
    })))));
}
