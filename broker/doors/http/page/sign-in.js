import { h } from "./dom.js";
import { command, field } from "./widgets.js";

/**
 * @param {string | undefined} problem
 * @param {(token: string) => Promise<unknown>} signIn
 */
export function signInForm(problem, signIn) {
  const alert = h("p.problem", { role: "alert" }, problem);

  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(event.target.token.value);
    } catch (error) {
      alert.textContent = error.message;
    }
  }

  return h("main.sign-in", null,
    h("form", { onsubmit, oninput: () => (alert.textContent = "") },
      h("img", { src: "static/icon.svg", alt: "", width: 44, height: 44 }),
      h("h1", null, "Sign in to the station"),
      h("p", null, "On the station’s machine, this prints a link that signs you in:"),
      command("station ui"),
      h(".rule", null, "or"),
      field("User key", { name: "token", type: "password", required: true, placeholder: "qsk_…" }),
      alert,
      h("button.button", { "data-tone": "main" }, "Sign in"),
      h("p.hint", null, "The owner makes one with ", h("code", null, "station keys create NAME --human")),
    ),
  );
}
