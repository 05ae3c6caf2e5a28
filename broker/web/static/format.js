// Words for kinds, times and numbers.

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

const format = (options) => new Intl.DateTimeFormat(undefined, options).format;
export const clock = format({ timeStyle: "short" });
export const moment = format({ dateStyle: "medium", timeStyle: "medium" });
const date = format({ dateStyle: "full" });

export function day(ms) {
  const today = new Date();
  const yesterday = new Date(today).setDate(today.getDate() - 1);
  return { [date(today)]: "Today", [date(yesterday)]: "Yesterday" }[date(ms)] ?? date(ms);
}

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

export function count(number, noun, plural = `${noun}s`) {
  return `${whole(number)} ${number === 1 ? noun : plural}`;
}

// Rooms that nobody named have 32 hex digits for a name.
export function roomLabel(name) {
  return /^[0-9a-f]{32}$/.test(name) ? `${name.slice(0, 8)}…` : name;
}

export function roomLink(nameOrTopic) {
  return `#/room/${encodeURIComponent(nameOrTopic.replace(/^agents\.(room\.|(?=lobby$))/, ""))}`;
}

export function oneLine(text) {
  return text.replace(/\*\*|`/g, "").replace(/\s+/g, " ").trim().slice(0, 200);
}
