// What needs the person, in all rooms. The view, the badges, the title and notifications share it.

import { blocks, worstFirst } from "../room/finding.js";
import { oneLine, roomLink, roomName } from "../format.js";
import { troubleLink } from "../console/trouble.js";
import { outcome } from "./rings.js";
import { isOutOfBudget } from "../room/room-actions.js";

/** @import { Shell } from "../shell.js" */
/** @typedef {{key: string, room?: string, title: string, body: string, href: string}} Alert */

/** @type {Api.Pending} */
export const NOTHING_PENDING = {
  mentions: [], questions: [], tasks: [], lanes: [], findings: [], rings: [], invitations: [], owed: [], unread: [], left_out: {},
};

export class Needs {
  /** @param {Shell} shell */
  constructor(shell) {
    const { me, rooms, pending, outbox } = shell;
    const asked = [...pending.questions, ...pending.tasks];
    /** @param {Api.Item} item */
    const isMine = (item) => Boolean(item.waiting_on) || (item.kind === "question_asked" && shell.isWaitingOn(item));
    /** @param {Api.Finding} finding */
    const isMyMove = (finding) =>
      finding.author.id === me.id ? finding.status === "answered" : finding.assignee?.id === me.id || blocks(finding);

    this.mentionsAreCut = "mentions" in pending.left_out;
    this.rings = pending.rings.filter((ring) => ring.callee.id === me.id && ring.answer === "deferred");
    this.outcomes = pending.rings.filter((ring) => ring.caller.id === me.id && ring.answer !== "deferred");
    this.stopped = rooms.filter(isOutOfBudget);
    this.questions = pending.questions.filter(isMine)
      .sort((a, b) => Number(shell.isWaitingOn(b)) - Number(shell.isWaitingOn(a)));
    this.tasks = [...pending.tasks.filter(isMine), ...pending.owed.filter((item) => item.state === "declined")];
    this.mentions = pending.mentions.filter((item) => !asked.some((each) => each.message_id === item.message_id));
    this.findings = worstFirst(pending.findings.filter(isMyMove));
    const dismissed = shell.dismissed.value;
    this.trouble = shell.trouble.filter(({ problem }) => !dismissed.includes(problem));
    this.invitations = rooms.filter((room) => room.invited && !room.closed);
    // These are anyone's, so they are shown but raise no alert.
    this.open = asked.filter((item) => !isMine(item));
    this.openFindings = worstFirst(pending.findings.filter((each) => !isMyMove(each) && each.author.id !== me.id));

    /** @type {(topic: string, key: string | number, title: string, body: string, seq?: number) => Alert} */
    const alert = (topic, key, title, body, seq) => ({
      key: `${topic} ${key}`,
      room: roomName(topic),
      title: `${title} ${shell.label(topic)}`,
      body: oneLine(body),
      href: seq ? roomLink(topic, seq) : "#/needs",
    });
    /** @type {Alert[]} */
    this.alerts = [
      ...outbox.sends.filter((send) => send.refusal).map((send) => alert(send.room, send.key, "Not sent to", send.draft.body)),
      ...this.rings.map((ring) => ({ key: ring.id, title: `${ring.caller.name} is ringing you`, body: ring.purpose, href: "#/needs" })),
      ...this.outcomes.map((ring) => ({ key: `${ring.id} outcome`, title: outcome(ring), body: ring.purpose, href: "#/needs" })),
      ...this.trouble.map((each) => ({ key: each.problem, title: each.state, body: each.problem, href: troubleLink(each) })),
      ...this.stopped.map((room) => alert(room.topic, "budget", "Out of budget:", "Its agents wait for a person.")),
      ...[...this.questions, ...this.tasks, ...this.mentions]
        .map((item) => alert(item.room_topic, item.seq, `${item.author.name} in`, item.preview, item.seq)),
      ...this.findings.map((each) => alert(each.room_topic, each.id, `Finding ${each.id} in`, each.text)),
      ...this.invitations.map((room) => alert(room.topic, "invitation", "You are invited to", room.purpose)),
    ];
    this.count = this.alerts.length + (pending.left_out.mentions ?? 0);
  }

  // The lists are cut, so a room may have mentions that are not among the alerts.
  /** @param {Api.RoomInfo} room */
  inRoom({ name, mentions = 0 }) {
    return Math.max(this.mentionsAreCut ? mentions : 0, this.alerts.filter((alert) => alert.room === name).length);
  }
}
