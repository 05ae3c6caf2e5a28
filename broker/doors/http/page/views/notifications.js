// The browser's notifications, once the person has asked for them.

/** @import { Alert } from "./needs.js" */

const AT_ONCE = 3;

export class Notifications {
  /** @type {Map<string, Notification | null> | null} By the alert's key. Null until the first look. */
  #known = null;

  get on() {
    return localStorage.notify === "on" && window.Notification?.permission === "granted";
  }

  async toggle() {
    if (this.on) delete localStorage.notify;
    else if ((await Notification.requestPermission()) === "granted") localStorage.notify = "on";
    else throw new Error("The browser blocks this page’s notifications. Allow them in its site settings.");
  }

  // Tells of those that are new while the person is elsewhere, and takes back those that have gone.
  /** @param {Alert[]} alerts */
  show(alerts) {
    const before = this.#known;
    const fresh = before && this.on && !document.hasFocus() ? alerts.filter(({ key }) => !before.has(key)).slice(0, AT_ONCE) : [];
    this.#known = new Map(alerts.map((alert) => [alert.key, fresh.includes(alert) ? notify(alert) : before?.get(alert.key) ?? null]));
    for (const [key, notification] of before ?? []) if (!this.#known.has(key)) notification?.close();
  }
}

/** @param {Alert} alert */
function notify({ key, title, body, href }) {
  try {
    // The tag makes one of the notifications of several tabs.
    const notification = new Notification(title, { body, tag: key, icon: "static/icon.svg" });
    notification.onclick = () => {
      focus();
      location.hash = href;
    };
    return notification;
  } catch {
    return null; // Phones let only service workers notify.
  }
}
