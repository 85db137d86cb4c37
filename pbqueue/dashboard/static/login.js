// The login form, and the one-time link that `pbqueue dashboard` prints.

import { post } from "./api.js";
import { $, render } from "./dom.js";
import { sentence } from "./parts.js";
import { current } from "./route.js";

const form = $("#login");

async function tryLogin(credentials) {
  render($("#refusal"));
  try {
    await post("login", credentials);
    return true;
  } catch (trouble) {
    render($("#refusal"), sentence(trouble.message));
    return false;
  }
}

/** The code is in the fragment, which reaches no log, and it leaves the address bar at once. */
export async function useLink() {
  const { view, query } = current();
  if (view !== "login") return;
  history.replaceState(null, "", "#/");
  await tryLogin({ link: query.code ?? "" });
}

export function onLogin(enter) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (await tryLogin(Object.fromEntries(new FormData(form)))) {
      form.reset();
      enter();
    }
  });
}

export function showLogin(shown) {
  const wasShown = !form.hidden;
  form.hidden = !shown;
  $("#app").hidden = shown;
  if (shown) form.email.focus();
  else render($("#refusal"));
  if (wasShown && !shown) $("main").focus();
}
