import { call, connection, ignoreRefusal } from "./api.js";
import { h, put } from "./dom.js";
import { announceSession } from "./feed.js";
import { Shell } from "./shell.js";
import { signInForm } from "./sign-in.js";
import { Stored } from "./stored.js";
import { applyTheme } from "./theme.js";
import { empty, toast } from "./widgets.js";

const RETRY_MS = 1000;
const SIGN_IN = "#sign-in=";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const whySignedOut = new Stored(sessionStorage, "signed out", "");

/** @param {string} token */
async function signIn(token) {
  await call("POST", "ui/session", { token });
  announceSession();
}

/** @param {string} [problem] */
async function start(problem) {
  try {
    const session = await call("GET", "ui/session");
    connection.addEventListener("signed-out", (event) => {
      whySignedOut.value = /** @type {CustomEvent} */ (event).detail;
      location.reload();
    }, { once: true });
    put(app, new Shell(session).element);
    if (problem) toast(problem, "bad");
  } catch (error) {
    ignoreRefusal(error);
    if (error.code === "unauthorized") {
      put(app, signInForm(problem ?? reason, (token) => signIn(token).then(() => start())));
    } else {
      put(app, h("main.sign-in", null, empty("Waiting for the station", h("p", null, error.message))));
      setTimeout(() => start(problem), RETRY_MS);
    }
  }
}

const reason = whySignedOut.value;
whySignedOut.value = "";
applyTheme();
// By the second click of a double click, another item's button may have moved under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button"))) return;
  event.preventDefault();
  event.stopPropagation();
}, true);
addEventListener("hashchange", () => location.hash.startsWith(SIGN_IN) && location.reload());
if (location.hash.startsWith(SIGN_IN)) {
  const token = location.hash.slice(SIGN_IN.length);
  history.replaceState(null, "", location.pathname);
  signIn(token).then(() => start(), (error) => start(error.message));
} else {
  start();
}
