// Words for kinds, rooms, people, times and numbers.

/** @type {Record<string, {label: string, tone?: string}>} */
export const KINDS = {
  remark_made: { label: "Remark" },
  question_asked: { label: "Question", tone: "warn" },
  answer_given: { label: "Answer", tone: "good" },
  task_handed_over: { label: "Task", tone: "violet" },
  result_reported: { label: "Result", tone: "info" },
  help_requested: { label: "Help wanted", tone: "warn" },
  help_offered: { label: "Help offered", tone: "good" },
  lane_claimed: { label: "Lane claimed", tone: "plain" },
  lane_released: { label: "Lane released", tone: "plain" },
  claim_confirmed: { label: "Confirmed", tone: "good" },
  claim_disputed: { label: "Disputed", tone: "bad" },
};

export const CLAIM_TONES = {
  unconfirmed: "plain",
  corroborated: "info",
  verified: "good",
  disputed: "bad",
  stale: "warn",
};

/** @param {Intl.DateTimeFormatOptions} options */
const format = (options) => new Intl.DateTimeFormat(undefined, options).format;
export const clock = format({ timeStyle: "short" });
export const second = format({ timeStyle: "medium" });
export const moment = format({ dateStyle: "medium", timeStyle: "short" });
const date = format({ dateStyle: "full" });

/** @param {number} ms */
export function day(ms) {
  const today = new Date();
  const yesterday = new Date(today).setDate(today.getDate() - 1);
  return { [date(today)]: "Today", [date(yesterday)]: "Yesterday" }[date(ms)] ?? date(ms);
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 60) return "under a minute";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h`;
  return count(Math.floor(seconds / 86400), "day");
}

export const whole = new Intl.NumberFormat().format;
export const compact = new Intl.NumberFormat(undefined, {
  notation: "compact",
  maximumSignificantDigits: 3,
}).format;

/** @type {(number: number, noun: string, plural?: string) => string} */
export const count = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${whole(Number((bytes / 1024 ** power).toFixed(1)))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {string} nameOrTopic */
export const roomName = (nameOrTopic) => nameOrTopic.replace(/^agents\.(room\.|(?=lobby$))/, "");

/** @type {(nameOrTopic: string, seq?: number) => string} */
export const roomLink = (nameOrTopic, seq) =>
  `#/room/${encodeURIComponent(roomName(nameOrTopic))}${seq ? `/${seq}` : ""}`;

/** @param {string} text */
export function oneLine(text) {
  const plain = text.replace(/(?<=^|\s)\*\*(\S(?:.*?\S)?)\*\*|`/g, "$1");
  return plain.replace(/\s+/g, " ").trim().slice(0, 200);
}

/** @type {(message: Api.Message, who: Api.Author) => boolean} */
export const isAddressedTo = ({ mentions, to = [] }, who) => [...mentions, ...to].includes(who.id);

/** @param {Api.Author} who */
export const guestMark = ({ name, guest }) => guest && (guest === name ? "guest" : `guest of ${guest}`);

/** @typedef {Api.Author & Pick<Api.Agent, "state"> & Partial<Api.Agent>} Person */

/** @param {Person} person */
export function doing({ state, waiting_on: waitingOn, last_seen: lastSeen, revoked }) {
  if (revoked) return "revoked";
  if (state === "waiting") return `waiting for ${waitingOn?.replace(/ in agents\..*/, "") ?? "news"}`;
  if (state === "failed" || state === "held") return state === "held" ? "held by a brake" : "its last run failed";
  if (state === "online") return "online";
  if (!lastSeen) return "away";
  const seconds = (Date.now() - lastSeen) / 1000;
  return seconds < 60 ? "just left" : `seen ${span(seconds)} ago`;
}
