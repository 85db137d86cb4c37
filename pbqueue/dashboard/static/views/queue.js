// One queue: why it stands as it does, its failures by cause, and its tasks.

import { pauseButton, retryAllButton, retryCauseButton, taskButton } from "../actions.js";
import { charts, spanChoices } from "../charts.js";
import { h } from "../dom.js";
import { number, plural } from "../format.js";
import {
  choices,
  count,
  empty,
  heading,
  progress,
  section,
  sentence,
  table,
  taskLink,
  time,
} from "../parts.js";
import { changed } from "../route.js";

const MEANINGS = {
  ready: "Ready tasks start as soon as a worker has room.",
  running: "Running tasks are held by a worker.",
  scheduled: "Scheduled tasks wait for their time, or for their next attempt.",
  waiting: "Waiting tasks are behind another task of their group.",
  blocked: "Blocked tasks wait for other tasks to succeed.",
  failed: "Failed tasks have no attempt left, and stay until they are retried or swept.",
  succeeded: "A task that succeeds is deleted, unless its result is kept.",
  cancelled: "Cancelled tasks stay for a while, and are then swept.",
  expired: "Expired tasks did not start in time.",
};

export function queue(data) {
  const { queue, causes, history } = data;
  const limits = [
    queue.max_running && `At most ${number(queue.max_running)} running.`,
    queue.rate && `At most ${queue.rate} started.`,
  ].filter(Boolean);
  return [
    heading(queue.queue, spanChoices(), pauseButton(queue)),
    h(
      "div.card.why",
      h(`p.status.${queue.tone}`, sentence(queue.why)),
      h("p.quiet", limits.join(" ")),
    ),
    charts(history),
    causes.length > 0 && failures(data),
    tasks(data),
  ];
}

function failures({ queue, causes, now }) {
  const cause = ({ pattern, example }) => [
    h("p.mono.clipped", pattern),
    h("p.quiet.small", "For example ", taskLink(example)),
  ];
  const others = queue.failed - causes.reduce((sum, cause) => sum + cause.count, 0);
  const unlisted = `${plural(others, "more task")} failed. \`pbqueue errors\` lists all causes.`;
  return section(
    "Failures by cause",
    retryAllButton(queue),
    table(causes, ({ pattern }) => pattern, [
      ["Cause", "wide", cause],
      ["Tasks", "figure", (cause) => count(cause.count, "bad")],
      ["Latest", "figure", ({ latest }) => time(latest, now)],
      ["", "action", (cause) => retryCauseButton(queue.queue, cause)],
    ]),
    others > 0 && h("p.foot", sentence(unlisted)),
  );
}

function tasks({ queue, state, tasks, more, now }) {
  const tab = (name) => [
    [name, " ", count(queue[name], name === "failed" ? "bad" : "strong")],
    changed({ state: name }),
    name === state,
  ];
  const summary = (task) => [
    h("p.mono.clipped", task.preview ?? "…"),
    task.reason && h("p.small.bad.clipped", task.reason),
    h("p.small", progress(task)),
  ];
  const [title, field] = state === "scheduled" ? ["Due", "due"] : ["Changed", "updated"];
  const columns = [
    ["Task", "id", ({ id }) => taskLink(id)],
    ["Payload", "wide", summary],
    ["Attempts", "figure", ({ attempts }) => count(attempts)],
    [title, "figure", (task) => task[field] && time(task[field], now)],
    ["", "action", taskButton],
  ];
  return section(
    "Tasks",
    null,
    choices("tabs", "State", Object.keys(MEANINGS).map(tab)),
    tasks.length
      ? table(tasks, ({ id }) => id, columns)
      : empty(`No ${state} tasks`, MEANINGS[state]),
    queue[state] > tasks.length &&
      h(
        "p.foot",
        `The first ${number(tasks.length)} of ${number(queue[state])}. `,
        more
          ? h("a", { href: changed({ limit: more }) }, "Show more")
          : sentence("`pbqueue tasks` lists them all."),
      ),
  );
}
