// The stored schedules.

import { h } from "../dom.js";
import { exact } from "../format.js";
import { badge, empty, heading, queueLink, table, time } from "../parts.js";

const OVERDUE_AFTER = 60_000;

export function schedules({ schedules, now }) {
  const next = ({ next_at }) => [
    new Date(now) - new Date(next_at) > OVERDUE_AFTER && badge("overdue: is a worker up?", "warn"),
    time(next_at, now),
    h("p.quiet.small", exact(next_at)),
  ];
  const list = table(schedules, ({ queue, name }) => JSON.stringify([queue, name]), [
    ["Name", "id", ({ name }) => h("strong", name)],
    ["Queue", "id", ({ queue }) => queueLink(queue)],
    ["Timing", "wide.mono", ({ timing }) => timing],
    ["Next tick", "figure", next],
  ]);
  const none = empty(
    "No schedules",
    "A worker stores those that its queues declare, as in ",
    h("code", 'queue.schedule("nightly", task, cron="0 3 * * *")'),
  );
  return [heading("Schedules"), h("section.card", schedules.length ? list : none)];
}
