// The tasks of all queues that match a search.

import { h } from "../dom.js";
import { empty, heading, queueLink, stateBadge, table, taskLink, time } from "../parts.js";
import { changed } from "../route.js";

const HINT = "Search for text in the payload, or for key:, group:, tenant:, owner: or meta:NAME=.";

export function search({ words, tasks, further, now }) {
  const columns = [
    ["Task", "id", ({ id }) => taskLink(id)],
    ["Queue", "id", ({ queue }) => queueLink(queue)],
    ["Payload", "wide", ({ preview }) => h("p.mono.clipped", preview ?? "…")],
    ["State", "figure", ({ state }) => stateBadge(state)],
    ["Changed", "figure", ({ updated }) => time(updated, now)],
  ];
  const none = empty(further ? "No match so far" : "No task matches", HINT);
  return [
    heading(`Search: ${words}`),
    h(
      "section.card",
      tasks.length ? table(tasks, ({ id }) => id, columns) : none,
      further && h("p.foot", h("a", { href: changed({ after: further }) }, "Search further")),
    ),
  ];
}
