// One queue: why it stands as it does, its failures by cause, and its tasks.

import {
  pauseButton,
  retryAllButton,
  retryCauseButtons,
  taskButton,
  tenantButtons,
} from "../actions.js";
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
import { changed, to } from "../route.js";

const MEANINGS = {
  ready: "Ready tasks start as soon as a worker has room.",
  running: "Running tasks are held by a worker.",
  scheduled: "Scheduled tasks wait for their time, or for their next attempt.",
  waiting: "Waiting tasks are behind their group's head, or their tenant's cap.",
  blocked: "Blocked tasks wait for other tasks, or for a signal.",
  failed: "Failed tasks have no attempt left, and stay until they are retried or swept.",
  succeeded: "A task that succeeds is deleted, unless its result is kept.",
  cancelled: "Cancelled tasks stay for a while, and are then swept.",
  expired: "Expired tasks did not start in time.",
};

export function queue(data) {
  const { queue, causes, tenants, history } = data;
  const limits = [
    queue.max_running && `At most ${number(queue.max_running)} running.`,
    queue.rate && `At most ${queue.rate} started.`,
    queue.tenant_max_running && `At most ${number(queue.tenant_max_running)} for each tenant.`,
    queue.limit && `It shares the limit ${queue.limit}.`,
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
    tenants.length > 0 && largestTenants(data),
    tasks(data),
  ];
}

function failures({ queue, causes, now }) {
  const cause = ({ pattern, example }) => [
    h("p.mono.clipped", pattern),
    h("p.quiet.small", "For example ", taskLink(example)),
  ];
  const others = queue.failed - causes.reduce((sum, { count, retrying }) => sum + count - retrying, 0);
  const unlisted = `${plural(others, "more task")} failed. \`pbqueue errors\` lists all causes.`;
  return section(
    "Failures by cause",
    queue.failed > 0 && retryAllButton(queue),
    table(causes, ({ pattern }) => pattern, [
      ["Cause", "wide", cause],
      ["Failed", "figure", (cause) => count(cause.count - cause.retrying, "bad")],
      ["Retrying", "figure", ({ retrying }) => count(retrying)],
      ["Latest", "figure", ({ latest }) => time(latest, now)],
      ["", "action", (cause) => retryCauseButtons(queue.queue, cause)],
    ]),
    others > 0 && h("p.foot", sentence(unlisted)),
  );
}

const largestTenants = ({ queue, tenants }) =>
  section(
    "Largest tenants",
    null,
    table(tenants, ({ name }) => name, [
      ["Tenant", "wide", ({ name }) => h("a", { href: to("search", { words: `tenant:"${name}"` }) }, name)],
      ["Unfinished", "figure", ({ pending_tasks }) => count(pending_tasks)],
      ["Running", "figure", ({ running }) => count(running)],
      ["", "action", (tenant) => tenantButtons(queue.queue, tenant)],
    ]),
  );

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
  const isToCome = !["failed", "succeeded", "cancelled", "expired"].includes(state);
  const attempt = isToCome ? "Attempt" : "Attempts made";
  const columns = [
    ["Task", "id", ({ id }) => taskLink(id)],
    ["Payload", "wide", summary],
    [attempt, "figure", ({ attempts }) => count(attempts + isToCome)],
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
