// The workers, each with the tasks that it holds.

import { taskButton } from "../actions.js";
import { h } from "../dom.js";
import { number, plural } from "../format.js";
import { badge, empty, heading, progress, queueLink, table, taskLink, time } from "../parts.js";

export function workers({ workers, now }) {
  const none = empty("No workers", "Start one with ", h("code", "pbqueue worker MODULE"));
  return [
    heading("Workers"),
    workers.length ? workers.map((worker) => card(worker, now)) : h("div.card", none),
  ];
}

function card(worker, now) {
  const serves = Object.entries(worker.queues).map(([name, slots]) =>
    h("span", queueLink(name), ` × ${number(slots)}`),
  );
  const unlisted = worker.holds - worker.held.length;
  return h(
    "section.card",
    { "data-key": worker.id },
    h(
      "div.card-head",
      h(
        "h2",
        `${worker.host}, pid ${worker.pid}`,
        worker.alive ? badge("alive", "good") : badge("silent", "bad"),
      ),
      h(
        "div.legend",
        serves,
        h("span", "started ", time(worker.started, now)),
        h("span", "seen ", time(worker.last_seen, now)),
        h("span.mono", worker.id),
      ),
    ),
    worker.holds ? held(worker.held, now) : h("p.foot", "It holds no task."),
    unlisted > 0 && h("p.foot", `It holds ${plural(unlisted, "more task")}.`),
  );
}

const held = (tasks, now) =>
  table(tasks, ({ id }) => id, [
    ["Task", "id", ({ id }) => taskLink(id)],
    ["Queue", "id", ({ queue }) => queueLink(queue)],
    ["Progress", "wide", progress],
    ["Claimed", "figure", ({ since }) => time(since, now)],
    ["Lease ends", "figure", ({ lease_ends }) => time(lease_ends, now)],
    ["", "action", (task) => taskButton({ ...task, state: "running" })],
  ]);
