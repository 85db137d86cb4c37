// All queues at a glance.

import { pauseAllButton, pauseButton, pauseLimitButton, resumeAllButton } from "../actions.js";
import { charts, spanChoices } from "../charts.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { count, empty, heading, queueLink, section, sentence, table } from "../parts.js";
import { to } from "../route.js";

const STANDINGS = {
  bad: " has a problem.",
  warn: " is held up.",
  good: " is moving.",
  idle: " has nothing ready.",
};

export function queues({ queues, history, workers, limits, all_paused }) {
  const anyPaused = Boolean(all_paused) || queues.some((queue) => queue.paused);
  const anyActive = queues.some((queue) => !queue.paused);
  return [
    heading("Queues", spanChoices(), anyPaused && resumeAllButton(), anyActive && pauseAllButton()),
    all_paused && h("div.card.why", h("p.status.warn", all_paused)),
    tiles(queues, workers),
    h("section.card", queues.length ? list(queues) : noQueues()),
    limits.length > 0 && sharedLimits(limits),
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

function sharedLimits(limits) {
  const used = (amount, most) => (most ? `${number(amount)} of ${most}` : h("span.quiet", "–"));
  return section(
    "Shared limits",
    null,
    table(limits, ({ name }) => name, [
      ["Limit", "id", ({ name }) => h("strong", name)],
      ["Queues", "wide", ({ queues }) => queues.map((queue) => [queueLink(queue), " "])],
      ["Running", "figure", ({ running, max_running }) => used(running, max_running)],
      ["Spent", "figure", ({ spent, rate }) => used(spent, rate)],
      ["", "action", pauseLimitButton],
    ]),
  );
}

const oldestReady = ({ ready, oldest_ready }) =>
  ready ? duration(oldest_ready) : h("span.quiet", "–");

const noQueues = () =>
  empty(
    "No queues yet",
    "A queue appears with its first task. Try ",
    h("code", `pbqueue push emails '{"to": "a@example.com"}'`),
  );
