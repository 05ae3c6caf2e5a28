// A review's findings: as cards, and in full with their answers.

import { api, newEntryId, roomPath } from "../api.js";
import { card } from "../card.js";
import { h } from "../dom.js";
import { roomName } from "../format.js";
import { redact } from "./room-actions.js";
import { action, attempt, chip, dialog, field } from "../widgets.js";

/** @import { Child } from "../dom.js" */
/** @import { Shell } from "../shell.js" */

// A severity is any word. One that is not here ranks between major and minor.
const SEVERITIES = new Map([
  ["blocker", { rank: 0, tone: "bad" }],
  ["critical", { rank: 0, tone: "bad" }],
  ["major", { rank: 1, tone: "warn" }],
  ["minor", { rank: 3, tone: "plain" }],
  ["nit", { rank: 4, tone: "plain" }],
]);

/** @param {Api.Finding} finding */
const weigh = ({ severity }) => SEVERITIES.get(severity.toLowerCase()) ?? { rank: 2, tone: "plain" };

/** @param {Api.Finding} finding */
export const blocks = (finding) => weigh(finding).rank === 0;

/** @param {Api.Finding[]} findings */
export const worstFirst = (findings) => findings.toSorted((a, b) => weigh(a).rank - weigh(b).rank);

/** @type {{said: string, id: string} | undefined} The last answer, if it is not known to have arrived. */
let unconfirmed;

/**
 * @param {Shell} shell
 * @param {Api.Finding} finding
 * @param {Child} [where]
 */
export function findingCard(shell, finding, where) {
  const { id, room_topic: topic, status } = finding;
  const last = finding.answers.at(-1);
  const show = () => attempt(() => showFinding(shell, finding));
  /** @param {string} deed */
  const change = (deed) => () => shell.change("POST", `${roomPath(roomName(topic))}/findings/${id}/${deed}`);
  return card({
    key: `${topic} ${id}`,
    title: [
      h("button.title", { dir: "auto", "data-key": "show", onclick: show }, h("span", null, finding.text)),
      place(finding),
    ],
    aside: last && `${last.author.name}: ${last.text}`,
    facts: [severityChip(finding), h("code", null, id), where],
    actions: shell.canWriteIn(topic) && (status === "resolved"
      ? action("act", "Reopen", change("reopen"))
      : [action("act", "Answer", show), action("act", "Resolve", change("resolve"))]),
  });
}

/** @param {Api.Finding} finding */
const severityChip = (finding) => chip(weigh(finding).tone, finding.severity);

/** @param {Api.Finding} finding */
function place({ file, line }) {
  if (!file) return line && h("code.path", null, `line ${line}`);
  // A long one wraps after a slash, and not within the file's name or the number.
  return h("code.path", null, (line ? `${file}:${line}` : file).split(/(?<=\/)/).map((part) => [part, h("wbr")]));
}

/**
 * A card has only the start of the text and of the last answer.
 * @param {Shell} shell
 * @param {Api.Finding} short
 */
async function showFinding(shell, short) {
  const { id, room_topic: topic } = short;
  const path = `${roomPath(roomName(topic))}/findings`;
  /** @type {Api.Finding[]} */
  const findings = await api("GET", path);
  const finding = findings.find((each) => each.id === id) ?? short;
  const open = finding.status !== "resolved" && shell.canWriteIn(topic);
  /** @param {Record<string, string>} values */
  const submit = async ({ text }) => {
    const said = JSON.stringify([topic, id, text]);
    if (unconfirmed?.said !== said) unconfirmed = { said, id: newEntryId() };
    await shell.change("POST", `${path}/${id}/answers`, { text, message_id: unconfirmed.id });
    unconfirmed = undefined;
  };
  const remarks = [{ ...finding, seq: parseInt(id, 10), kind: "review_submitted" }, ...finding.answers];
  const box = dialog({
    title: `Finding ${id}`,
    action: "Answer",
    content: [
      h(".facts", null, severityChip(finding), finding.resolved_by && `resolved by ${finding.resolved_by.name}`),
      place(finding),
      remarks.map((remark) => h(".remark", null,
        h("b", null, h("bdi", null, remark.author.name)),
        !shell.room(topic)?.read_only && action("act", "Redact", () => {
          box.close();
          redact(shell, { ...remark, room_topic: topic });
        }),
        h("p", { dir: "auto" }, remark.text))),
      open && field("Your answer", { name: "text", required: true }),
    ],
    submit: open ? submit : undefined,
  });
}
