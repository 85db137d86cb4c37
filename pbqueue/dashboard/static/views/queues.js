// All queues at a glance.

import { pauseAllButton, pauseButton, resumeAllButton } from "../actions.js";
import { charts, spanChoices } from "../charts.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { count, empty, heading, queueLink, sentence, table } from "../parts.js";
import { to } from "../route.js";

const STANDINGS = {
  bad: " has no worker.",
  warn: " is held up.",
  good: " is moving.",
  idle: " has nothing ready.",
};

export function queues({ queues, history, workers }) {
  const anyPaused = queues.some((queue) => queue.paused);
  const anyActive = queues.some((queue) => !queue.paused);
  return [
    heading("Queues", spanChoices(), anyPaused && resumeAllButton(), anyActive && pauseAllButton()),
    tiles(queues, workers),
    h("section.card", queues.length ? list(queues) : noQueues()),
    charts(history),
  ];
}

function tiles(queues, workers) {
  const total = (figure) => queues.reduce((sum, queue) => sum + queue[figure], 0);
  const oldest = Math.max(0, ...queues.map((queue) => queue.oldest_ready));
  const tile = (title, value, bad) =>
    h("div.card", h("dt", title), h(bad ? "dd.bad" : "dd", value));
  return h(
    "dl.tiles",
    tile("Ready", number(total("ready"))),
    tile("Oldest ready", total("ready") ? duration(oldest) : "–"),
    tile("Running", number(total("running"))),
    tile("Failed", number(total("failed")), total("failed")),
    tile("Workers", number(workers), total("ready") && !workers),
  );
}

function list(queues) {
  // A sentence begins with its queue's name, which here is the link.
  const name = ({ queue, why, tone }) =>
    h(`p.status.${tone}`, queueLink(queue), sentence(why?.slice(queue.length) ?? STANDINGS[tone]));
  const failed = ({ queue, failed }) =>
    failed
      ? h("a", { href: to("queue", { name: queue, state: "failed" }) }, count(failed, "bad"))
      : count(0);
  return table(queues, ({ queue }) => queue, [
    ["Queue", "wide", name],
    ["Ready", "figure", ({ ready }) => count(ready)],
    ["Oldest", "figure", oldestReady],
    ["Running", "figure", ({ running }) => count(running)],
    ["Later", "figure", ({ scheduled, waiting, blocked }) => count(scheduled + waiting + blocked)],
    ["Failed", "figure", failed],
    ["", "action", pauseButton],
  ]);
}

const oldestReady = ({ ready, oldest_ready }) =>
  ready ? duration(oldest_ready) : h("span.quiet", "–");

const noQueues = () =>
  empty(
    "No queues yet",
    "A queue appears with its first task. Try ",
    h("code", `pbqueue push emails '{"to": "a@example.com"}'`),
  );
