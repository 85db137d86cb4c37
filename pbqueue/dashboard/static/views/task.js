// One task: its payload, its workflow, its result or traceback, and its past errors.

import { taskButton } from "../actions.js";
import { h } from "../dom.js";
import { indented, number } from "../format.js";
import {
  heading, progress, queueLink, section, stateBadge, table, taskLink, time,
} from "../parts.js";
import { run } from "./run.js";

const ENDED = ["succeeded", "failed", "cancelled", "expired"];
const MOST_PARENTS = 50;

export function task(view) {
  const { task, payload, now } = view;
  const text = (title, content) => section(title, null, h("pre", { tabindex: 0 }, content));
  const reason = ["cancelled", "expired"].includes(task.state) ? "Reason" : "Latest error";
  return [
    heading(
      [h("span.mono", task.id), stateBadge(task.state)],
      taskButton(task),
    ),
    facts(task, now),
    task.failed_reason && text(reason, task.failed_reason),
    run(view),
    text("Payload", indented(payload)),
    task.result_json && text("Result", indented(task.result_json)),
    task.errors.length > 0 && history(task.errors, now),
  ];
}

function facts(task, now) {
  const when = (moment) => moment && time(moment, now);
  const isRunning = task.state === "running";
  const parents = task.after.slice(0, MOST_PARENTS).map((id) => [taskLink(id), " "]);
  const unlisted = task.after.length - parents.length;
  const all = [
    ["Queue", queueLink(task.queue)],
    ["Pushed", when(task.created)],
    ["Changed", when(task.updated)],
    [ENDED.includes(task.state) ? "To be deleted" : "Due", when(task.due)],
    ["Expires", when(task.expires)],
    [isRunning ? "Attempt" : "Attempts made", task.attempts + isRunning],
    ["Stalls", task.stalls],
    ["Priority", task.priority],
    ["Key", task.key],
    ["Group", task.group],
    ["Spawned by", task.spawned_by && taskLink(task.spawned_by)],
    ["Tenant", task.tenant],
    ["Cost", task.cost !== 1 && number(task.cost)],
    ["Owner", task.owner],
    ["Worker", task.worker && h("a.mono", { href: "#/workers" }, task.worker)],
    ["Progress", task.state === "running" && (task.progress || task.message) && progress(task)],
    ["After", parents.length && [parents, unlisted > 0 && `and ${number(unlisted)} more`]],
  ];
  const fact = ([title, value]) => h("div", { "data-key": title }, h("dt", title), h("dd", value));
  return h("dl.card.facts", all.filter(([, value]) => value).map(fact));
}

const history = (errors, now) =>
  section(
    "Error history",
    null,
    table(errors.toReversed(), ({ at }) => at, [
      ["Error", "wide.mono", ({ error }) => error],
      ["Attempt", "figure", ({ attempt }) => attempt],
      ["When", "figure", ({ at }) => time(at, now)],
    ]),
  );
