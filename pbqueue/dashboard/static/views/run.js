// A task's workflow: its steps as a timeline, what it waits for, its children and its signals.

import { h, svg } from "../dom.js";
import { duration, number, plural } from "../format.js";
import { badge, queueLink, section, stateBadge, table, taskLink, time } from "../parts.js";

const LEAST_WIDTH = 0.6; // percent, so that the shortest step can be seen

export const run = ({ task, steps, earlier_steps, waits, children, signals, now }) => [
  steps.length + waits.length > 0 && timeline(task, steps, earlier_steps, waits, now),
  children.length > 0 && childCounts(children),
  signals.length > 0 && unreceived(signals, now),
];

function timeline(task, steps, earlier, waits, now) {
  const open = waits.map((name) => ({ name, started: task.updated, ended: now, isOpen: true }));
  const rows = [...steps, ...open].map((row, index) => ({
    ...row,
    index: earlier + index,
    from: Date.parse(row.started),
    to: Date.parse(row.ended),
  }));
  const first = Math.min(...rows.map(({ from }) => from));
  const whole = Math.max(...rows.map(({ to }) => to)) - first || 1;
  const bar = ({ from, to, kind }) => {
    const width = Math.max(LEAST_WIDTH, (100 * (to - from)) / whole);
    const x = Math.min(100 - width, (100 * (from - first)) / whole);
    const shape = { x: `${x}%`, width: `${width}%`, height: "100%", rx: 2 };
    const style = kind === "step" || kind === "spawn" ? "work" : "wait";
    return svg("svg.bar", { "aria-hidden": "true" }, svg(`rect.${style}`, shape));
  };
  const label = ({ name, kind, isOpen }) =>
    isOpen
      ? [badge("waits for", "warn"), " ", name]
      : [name, kind !== "step" && [" ", h("span.quiet", kind)]];
  return section(
    "Timeline",
    earlier > 0 && h("span.quiet", `after ${plural(earlier, "earlier step")}`),
    table(rows, ({ index }) => index, [
      ["Step", "step", label],
      ["When", "wide", bar],
      ["Started", "figure", ({ started }) => time(started, now)],
      ["Took", "figure", ({ from, to }) => duration(Math.max(0, to - from) / 1000)],
    ]),
  );
}

const childCounts = (children) =>
  section(
    "Children",
    null,
    table(children, ({ queue, state }) => `${state} ${queue}`, [
      ["Queue", "wide", ({ queue }) => queueLink(queue)],
      ["State", "figure", ({ state }) => stateBadge(state)],
      ["Tasks", "figure", ({ tasks }) => number(tasks)],
      ["First", "figure", ({ first_id }) => taskLink(first_id)],
    ]),
  );

const unreceived = (signals, now) =>
  section(
    "Signals not received",
    null,
    table(signals, ({ name, sent }) => `${sent} ${name}`, [
      ["Name", "step", ({ name }) => name],
      ["Set aside because", "wide", ({ misfit }) => misfit],
      ["Sent", "figure", ({ sent }) => time(sent, now)],
    ]),
  );
