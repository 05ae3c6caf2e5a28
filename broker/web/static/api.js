// Calls to the station.

const PATIENCE_MS = 20_000;

// Sends "up", "down" and "signed-out".
export const link = new EventTarget();

export class Refusal extends Error {
  constructor({ code, message }) {
    // The advice to call a route is for scripts.
    super(message[0].toUpperCase() + message.slice(1).replace(/; GET \/api.*/, "."));
    this.code = code;
  }
}

export async function call(method, path, values = {}) {
  const request = { method, signal: AbortSignal.timeout(PATIENCE_MS) };
  if (values instanceof Blob) {
    Object.assign(request, { body: values, signal: null });
  } else if (method === "GET") {
    const given = Object.entries(values).filter(([, value]) => value != null);
    if (given.length) path += `?${new URLSearchParams(given)}`;
  } else if (method !== "DELETE") {
    request.body = JSON.stringify(values);
  }
  let response, answer;
  try {
    response = await fetch(path, request);
    answer = response.status === 204 ? null : await response.json();
  } catch {
    link.dispatchEvent(new Event("down"));
    throw new Refusal({ code: "unreachable", message: "The station does not answer." });
  }
  link.dispatchEvent(new Event(response.status === 503 ? "down" : "up"));
  if (response.ok) return answer;
  if (response.status === 401) link.dispatchEvent(new Event("signed-out"));
  throw new Refusal(answer?.error ?? { message: `The station answered ${response.status}.` });
}

export const api = (method, path, values) => call(method, `api/v1${path}`, values);

export const roomPath = (name) => `/rooms/${encodeURIComponent(name)}`;

// Runs `work` one at a time. Calls that come during a run share one further run.
export function coalesced(work) {
  let running = null;
  let queued = null;
  return function run() {
    if (!running) return (running = work().finally(() => (running = null)));
    const again = () => {
      queued = null;
      return run();
    };
    return (queued ??= running.then(again, again));
  };
}
