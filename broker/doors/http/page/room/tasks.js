// What a person can do with a task, in each of its states.

import { api, newEntryId, roomPath } from "../api.js";
import { h } from "../dom.js";
import { oneLine, roomName } from "../format.js";
import { action, dialog, field } from "../widgets.js";

/** @import { Shell } from "../shell.js" */

/** @type {[Api.Item["state"], string][]} In the order in which they call for a person. */
export const TASK_STATES = [
  ["declined", "Declined"],
  ["open", "Open"],
  ["accepted", "Accepted"],
  ["done", "Done"],
  ["cancelled", "Cancelled"],
];

/** @param {Api.Item} task */
export function whose({ state, author, assignee, waiting_on: waitingOn }) {
  if (state === "declined") return `back with ${author.name}`;
  const names = waitingOn?.join(", ") ?? assignee?.name;
  if (state === "done" || state === "cancelled") return state === "done" && names ? `done by ${names}` : `from ${author.name}`;
  return `${author.name} → ${names ?? "anyone"}`;
}

/**
 * @param {Shell} shell
 * @param {Api.Item} task
 * @param {"act" | "button"} look
 */
export function taskActions(shell, task, look) {
  const { state, waiting_on: waitingOn, room_topic: topic } = task;
  if (!shell.canWriteIn(topic) || state === "done") return [];
  const room = roomPath(roomName(topic));
  const mine = state !== "declined" && waitingOn?.includes(shell.me.name);
  const anyones = !waitingOn && task.author.id !== shell.me.id;
  const expect = [state, waitingOn && `with ${waitingOn.join(", ")}`].filter(Boolean).join(", ");
  /** @type {(path: string, values: Record<string, unknown>) => Promise<void>} */
  const post = async (path, values) => {
    // First, or the task would come back as a mention that has not been seen.
    await api("POST", `${room}/shown`, { seqs: [task.seq] });
    await shell.change("POST", room + path, values);
  };
  /** @param {Record<string, unknown>} values */
  const update = (values) => post(`/tasks/${task.seq}`, { ...values, expect });
  const finish = () => {
    const id = newEntryId();
    dialog({
      title: `Finish task #${task.seq}`,
      action: "Report the result",
      content: [h("blockquote", { dir: "auto" }, oneLine(task.preview)), h("label.field", null, "Result", h("textarea", { name: "body", rows: 3, required: true }))],
      submit: ({ body }) => post("/messages", { body, kind: "result_reported", reply_to: task.message_id, message_id: id }),
    });
  };
  /** @type {(verb: string, deed: string, choice?: HTMLElement) => void} */
  const ask = (verb, deed, choice) => {
    const id = newEntryId();
    dialog({
      title: `${verb} task #${task.seq}`,
      action: `${verb} task`,
      danger: deed === "cancel",
      content: [h("blockquote", { dir: "auto" }, oneLine(task.preview)), choice, field("Note", { name: "note", placeholder: "Optional" })],
      submit: ({ note, to }) => update({ action: deed, note, to: to ? [to] : [], event_id: id }),
    });
  };
  const reassign = async () => {
    const members = shell.present(await api("GET", `${room}/members`));
    ask("Reassign", "reassign", h("label.field", null, "To",
      h("select", { name: "to", required: true },
        h("option", { value: "" }, "Choose someone"),
        members.map((who) => h("option", { value: who.id }, who.name, who.state === "gone" && " (away)")))));
  };
  return [
    state === "open" && (mine || anyones) && action(look, "Accept", () => update({ action: "accept" })),
    mine && action(look, "Finish", finish),
    mine && action(look, "Decline", () => ask("Decline", "decline")),
    action(look, "Reassign", reassign),
    !mine && state !== "cancelled" && action(look, "Cancel", () => ask("Cancel", "cancel")),
  ];
}
