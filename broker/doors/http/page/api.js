// Calls to the station.

const PATIENCE_MS = 20_000;

// Sends "up", "down", and "signed-out" with the reason as its detail.
export const connection = new EventTarget();

export class Refusal extends Error {
  /** @param {{code?: string, message: string, reason?: string}} error */
  constructor({ code = "internal", message, reason }) {
    // The advice to call a route is for scripts.
    super(message[0].toUpperCase() + message.slice(1).replace(/; [^;]*\b[A-Z]+ \/api.*/, "."));
    this.code = code;
    this.reason = reason;
  }

  // Whether the same call may succeed later, with nobody doing anything.
  get transient() {
    return this.code === "unreachable" || this.code === "unavailable";
  }
}

/** @param {Refusal} reason */
export function signedOut(reason) {
  connection.dispatchEvent(new CustomEvent("signed-out", { detail: reason.message }));
}

/**
 * @param {string} method
 * @param {string} path
 * @param {Record<string, any> | Blob} [values]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export async function call(method, path, values = {}, headers = {}) {
  /** @type {RequestInit} */
  const request = { method, headers, signal: AbortSignal.timeout(PATIENCE_MS) };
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
    answer = response.status === 204 ? null : parse(await response.text());
  } catch {
    connection.dispatchEvent(new Event("down"));
    throw new Refusal({ code: "unreachable", message: "The station does not answer." });
  }
  connection.dispatchEvent(new Event(response.status === 503 ? "down" : "up"));
  if (response.ok) return answer;
  const refusal = new Refusal(answer?.error ?? { message: `The station answered ${response.status}.` });
  if (response.status === 401) signedOut(refusal);
  throw refusal;
}

// A payload may hold an integer that a number would round. Such a one stays as it was written.
/** @param {string} text */
const parse = (text) => JSON.parse(text, /\d{16}/.test(text)
  ? (_, value, /** @type {any} */ at = {}) => (/^-?\d{16,}$/.test(at.source) ? /** @type {any} */ (JSON).rawJSON(at.source) : value)
  : undefined);

// A browser says nothing of a download that the station refuses, so the page asks first.
/** @type {(href: string, name: string) => Promise<void>} */
export const download = async (href, name) => {
  const response = await fetch(href).catch(() => null);
  if (!response) throw new Refusal({ code: "unreachable", message: "The station does not answer." });
  if (response.status === 404) throw new Error(`${name} is no longer at the station: it has expired or was removed.`);
  if (!response.ok) throw new Refusal((await response.json()).error);
  await response.body?.cancel();
  Object.assign(document.createElement("a"), { href, download: name }).click();
};

/** @type {typeof call} */
export const api = (method, path, ...rest) => call(method, `api/v1${path}`, ...rest);

/** @param {string} name */
export const roomPath = (name) => `/rooms/${encodeURIComponent(name)}`;

// For an entry that a retry must not store again.
export const newEntryId = () => crypto.randomUUID().replaceAll("-", "");

// For work that the next refresh does again. The banner tells of a lost link.
/** @param {unknown} error */
export function ignoreRefusal(error) {
  if (!(error instanceof Refusal)) throw error;
}

// Runs `work` one at a time. Calls that come during a run share one further run.
/** @param {() => Promise<unknown>} work */
export function coalesced(work) {
  /** @type {Promise<unknown> | null} */
  let running = null;
  /** @type {Promise<unknown> | null} */
  let queued = null;
  /** @returns {Promise<unknown>} */
  function run() {
    if (!running) return (running = work().finally(() => (running = null)));
    const again = () => {
      queued = null;
      return run();
    };
    return (queued ??= running.then(again, again));
  }
  return run;
}
