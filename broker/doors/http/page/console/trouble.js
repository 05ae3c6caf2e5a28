// Where each kind of trouble is dealt with.

import { address } from "./parts.js";

/** @param {Api.Trouble} trouble */
export function troubleLink({ kind, subject }) {
  const [stream, group] = subject.split("/");
  if (kind === "group") return address("streams", { stream, group });
  if (kind === "queue") return address("queues", { queue: subject });
  if (kind === "subscription") return address("connections", { match: subject });
  return kind === "agent" ? address("teams", { agent: subject }) : address("network");
}
