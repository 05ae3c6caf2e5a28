// A value that outlives a reload. `localStorage` is shared by all tabs, so nothing is cached.

/** @template T */
export class Stored {
  #storage;
  #key;
  #blank;

  /**
   * @param {Storage} storage
   * @param {string} key
   * @param {T} blank What it is until it is set. That takes no space.
   */
  constructor(storage, key, blank) {
    this.#storage = storage;
    this.#key = `station ${key}`;
    this.#blank = JSON.stringify(blank);
  }

  /** @returns {T} */
  get value() {
    return JSON.parse(this.#storage.getItem(this.#key) ?? this.#blank);
  }

  set value(value) {
    const text = JSON.stringify(value);
    if (text === this.#blank) this.#storage.removeItem(this.#key);
    else this.#storage.setItem(this.#key, text);
  }
}

/** @type {(storage: Storage, start: string) => string[]} The rest of each key that has this start. */
export const storedUnder = (storage, start) =>
  Object.keys(storage).filter((key) => key.startsWith(`station ${start}`)).map((key) => key.slice(`station ${start}`.length));

// Leaves nothing of a person's words for whoever signs in next.
export function forgetAll() {
  for (const storage of [localStorage, sessionStorage]) {
    for (const key of Object.keys(storage)) if (key.startsWith("station ")) storage.removeItem(key);
  }
}
