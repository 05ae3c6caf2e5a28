// Hints that something changed. A browser has six connections to a host for all its tabs, so one
// tab holds the stream and passes the hints on. When it closes, the lock goes to another.

const RETRY_MS = 1000;

const tabs = new BroadcastChannel("station");

export function follow(onChange) {
  tabs.onmessage = ({ data }) => (data === "session" ? location.reload() : onChange());
  const hint = () => {
    tabs.postMessage("change");
    onChange();
  };
  const lead = async () => {
    for (;;) {
      await new Promise((ended) => {
        const stream = new EventSource("ui/changes");
        stream.onmessage = hint;
        stream.onerror = () => ended(stream.close());
      });
      hint();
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
