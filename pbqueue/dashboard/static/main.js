// Shows the view that the URL names, keeps it fresh, and says so when it cannot.

import { notify, onRecovery, perform } from "./actions.js";
import { post, read } from "./api.js";
import { $, h, render } from "./dom.js";
import { ZONE, exact } from "./format.js";
import { onLogin, showLogin, useLink } from "./login.js";
import { empty, sentence } from "./parts.js";
import { poller } from "./poller.js";
import { changed, current, to } from "./route.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { schedules } from "./views/schedules.js";
import { search } from "./views/search.js";
import { task } from "./views/task.js";
import { workers } from "./views/workers.js";

const VIEWS = new Map(Object.entries({ queues, queue, task, search, workers, schedules }));
const TROUBLES = {
  offline: "The dashboard’s server does not answer",
  unreachable: "PocketBase does not answer",
  schema: "The queue is not installed properly",
};

const ENDED = [
  "This task has ended, and is deleted",
  "A task is deleted as it succeeds, unless its result is kept. A purge deletes it too.",
];
const TASK_ID = /^[a-z0-9]{15}$/;

const main = $("main");
const polling = poller(refresh);
/** Which view of which queue or task is on the page, and as of when. */
let shown = {};

async function refresh(isWanted) {
  const { view, query } = current();
  const subject = `${view} ${query.name ?? query.id ?? query.words ?? ""}`;
  if (!VIEWS.has(view)) return location.replace("#/");
  const data = await read(view, { ...query, zone: ZONE }).catch((trouble) => trouble);
  if (!isWanted()) return;
  if (data.kind === "login") return leave();
  showLogin(false);
  if (subject !== shown.subject) turnTo(subject, view, query);
  if (data instanceof Error) return showTrouble(data, view);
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
  onRecovery();
  shown.at = now;
  document.body.classList.remove("stale");
  render($("#trouble"));
  render($("#server"), server);
  render(main, content);
}

/** What was last known stays on the page, marked as old. */
function showTrouble({ kind, message }, view) {
  if (kind === "missing") {
    document.body.classList.remove("stale");
    render($("#trouble"));
    const content = shown.at && view === "task" ? ENDED : [`No such ${view}`, message];
    return render(main, h("div.card", empty(...content)));
  }
  document.body.classList.add("stale");
  render(
    $("#trouble"),
    h("strong", TROUBLES[kind] ?? "This cannot be shown"),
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

main.addEventListener("click", async (click) => {
  const pressed = click.target.closest("[data-action]");
  if (pressed && (await perform(pressed, click))) polling.now();
});

$("#find").addEventListener("submit", (event) => {
  event.preventDefault();
  const words = event.target.task.value.trim();
  location.hash = TASK_ID.test(words) ? to("task", { id: words }) : to("search", { words });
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
