// Hints that something changed. A browser has six connections to a host for all its tabs, so one
// tab holds the stream and passes the hints on. When it closes, the lock goes to another.

import { Refusal, signedOut } from "./api.js";

const RETRY_MS = 1000;

const tabs = new BroadcastChannel("station");

/** @param {() => unknown} onChange */
export function follow(onChange) {
  /** @param {"session" | "change" | {message: string}} news */
  const hear = (news) => {
    if (news === "session") location.reload();
    else if (news === "change") onChange();
    else signedOut(new Refusal(news));
  };
  /** @type {typeof hear} */
  const tell = (news) => {
    tabs.postMessage(news);
    hear(news);
  };
  tabs.onmessage = ({ data }) => hear(data);
  const lead = async () => {
    for (;;) {
      const stream = new EventSource("ui/changes");
      stream.onmessage = () => tell("change");
      const end = await new Promise((ended) => (stream.onerror = ended));
      stream.close();
      const refusal = end.data && JSON.parse(end.data).error;
      tell(refusal?.code === "unauthorized" ? refusal : "change");
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
    }
  };
  if (navigator.locks) navigator.locks.request("changes", lead);
  else lead();
}

// The cookie is shared, so the other tabs have just become someone else, or nobody.
export function announceSession() {
  tabs.postMessage("session");
}
