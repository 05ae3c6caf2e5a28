import { call, link } from "./api.js";
import { h, put } from "./dom.js";
import { announceSession } from "./feed.js";
import { Shell } from "./shell.js";
import { signInForm } from "./sign-in.js";
import { applyTheme } from "./theme.js";
import { empty, toast } from "./widgets.js";

const RETRY_MS = 1000;
const SIGN_IN = "#sign-in=";

const app = document.getElementById("app");

async function signIn(token) {
  await call("POST", "ui/session", { token });
  announceSession();
}

async function start(problem) {
  try {
    const session = await call("GET", "ui/session");
    link.addEventListener("signed-out", () => location.reload(), { once: true });
    put(app, new Shell(session).element);
    if (problem) toast(problem, "bad");
  } catch (error) {
    if (error.code === "unauthorized") {
      put(app, signInForm(problem, (token) => signIn(token).then(() => start())));
    } else {
      put(app, empty("Waiting for the station", h("p", null, error.message)));
      setTimeout(() => start(problem), RETRY_MS);
    }
  }
}

applyTheme();
addEventListener("hashchange", () => location.hash.startsWith(SIGN_IN) && location.reload());
if (location.hash.startsWith(SIGN_IN)) {
  const token = location.hash.slice(SIGN_IN.length);
  history.replaceState(null, "", location.pathname);
  signIn(token).then(() => start(), (error) => start(error.message));
} else {
  start();
}
