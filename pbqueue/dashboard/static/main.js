// Shows the view that the URL names, keeps it fresh, and says so when it cannot.

import { notify, perform } from "./actions.js";
import { post, read } from "./api.js";
import { $, h, render } from "./dom.js";
import { exact } from "./format.js";
import { onLogin, showLogin, useLink } from "./login.js";
import { empty, sentence } from "./parts.js";
import { poller } from "./poller.js";
import { changed, current, to } from "./route.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { schedules } from "./views/schedules.js";
import { task } from "./views/task.js";
import { workers } from "./views/workers.js";

const VIEWS = new Map(Object.entries({ queues, queue, task, workers, schedules }));
const TROUBLES = {
  offline: "The dashboard’s server does not answer",
  unreachable: "PocketBase does not answer",
  schema: "The queue is not installed properly",
};

const main = $("main");
const polling = poller(refresh);
/** Which view of which queue or task is on the page, and as of when. */
let shown = {};

async function refresh(isWanted) {
  const { view, query } = current();
  const subject = `${view} ${query.name ?? query.id ?? ""}`;
  if (!VIEWS.has(view)) return location.replace("#/");
  const data = await read(view, query).catch((trouble) => trouble);
  if (!isWanted()) return;
  if (data.kind === "login") return leave();
  showLogin(false);
  if (subject !== shown.subject) turnTo(subject, view, query);
  if (data instanceof Error) return showTrouble(data);
  // The server picks the first list of tasks to show. It must not pick again under the reader.
  if (data.state && !query.state) history.replaceState(null, "", changed({ state: data.state }));
  showView(VIEWS.get(view)(data), data);
}

function turnTo(subject, view, query) {
  render(main);
  if (shown.subject) main.focus();
  scrollTo(0, 0);
  shown = { subject };
  document.title = `${query.name ?? query.id ?? view} · pbqueue`;
  const section = ["workers", "schedules"].includes(view) ? `#/${view}` : "#/";
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === section ? "page" : null;
  }
}

function showView(content, { now, server }) {
  shown.at = now;
  document.body.classList.remove("stale");
  render($("#trouble"));
  render($("#server"), server);
  render(main, content);
}

/** What was last known stays on the page, marked as old. */
function showTrouble({ kind, message }) {
  if (kind === "missing" && !shown.at) {
    document.body.classList.remove("stale");
    render($("#trouble"));
    return render(main, h("div.card", empty("No such task", message)));
  }
  document.body.classList.add("stale");
  const title = kind === "missing" ? "This task is gone" : TROUBLES[kind];
  render(
    $("#trouble"),
    h("strong", title ?? "This cannot be shown"),
    h("p", sentence(message)),
    shown.at && h("p.small", `Below is how things stood on ${exact(shown.at)}.`),
  );
}

function leave() {
  polling.stop();
  shown = {};
  render(main);
  render($("#server"));
  notify("");
  $("#confirm").close();
  document.title = "pbqueue";
  showLogin(true);
}

async function navigate() {
  await useLink();
  polling.now();
}

main.addEventListener("click", async ({ target }) => {
  const pressed = target.closest("[data-action]");
  if (pressed && (await perform(pressed))) polling.now();
});

$("#find").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = to("task", { id: event.target.task.value.trim() });
  event.target.reset();
});

$("#logout").addEventListener("click", () => {
  post("logout").then(leave, ({ message }) => notify(`You are still logged in. ${message}`));
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  $("#find input").focus();
});

addEventListener("hashchange", navigate);
onLogin(polling.now);
navigate();
