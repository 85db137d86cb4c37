// The charts of throughput and times. The SVG stretches, so its labels are HTML beside it.

import { h, svg } from "./dom.js";
import { clock, compact, duration, number, zoneName } from "./format.js";
import { choices, section } from "./parts.js";
import { changed, current } from "./route.js";

const HEIGHT = 100;
const STEP = 10;
const SPANS = { 15: "15 min", 60: "1 h", 360: "6 h", 1440: "24 h" };
const SERIES = ["succeeded", "retried", "failed"];

const sum = (history, figure) => history.reduce((total, point) => total + point[figure], 0);

export function charts(history) {
  const all = [throughput, waiting, running].map((chart) => chart(history));
  return h("div.charts", { "data-key": "charts" }, all);
}

export function spanChoices() {
  const chosen = current().query.minutes ?? "60";
  const option = ([minutes, text]) => [text, changed({ minutes }), minutes === chosen];
  return choices("segments", "Time span of the charts", Object.entries(SPANS).map(option));
}

function throughput(history) {
  const { minutes } = history[0];
  const totals = history.map((point) => SERIES.reduce((all, name) => all + point[name], 0));
  const top = 2 * Math.ceil(roundedUp(Math.max(...totals, 1)) / 2); // whole at half height too
  const bars = history.map((point, index) => {
    let y = HEIGHT;
    return SERIES.filter((name) => point[name]).map((name) => {
      const height = Math.max(1, (point[name] / top) * HEIGHT); // one failure stays visible
      y -= height;
      return svg(`rect.${name}`, { x: index * STEP + 1.5, y, width: STEP - 3, height });
    });
  });
  const legend = SERIES.map((name) =>
    h(`span.key.${name}`, `${number(sum(history, name))} ${name}`),
  );
  return section(
    minutes === 1 ? "Tasks a minute" : `Tasks in ${minutes} minutes`,
    h("div.legend", legend),
    plot(history, {
      marks: bars,
      scale: [top, top / 2, 0].map(compact),
      blank: !totals.some(Boolean) && "No task ended in this time",
      describe: (point) => SERIES.map((name) => `${number(point[name])} ${name}`).join(", "),
    }),
  );
}

function waiting(history) {
  const mean = ({ waited, started }) => (started ? waited / started : 0);
  const top = topFor(history.map(mean));
  const all = { waited: sum(history, "waited"), started: sum(history, "started") };
  return section(
    "Wait before start",
    h("div.legend", all.started > 0 && h("span.key.wait", `${duration(mean(all))} on average`)),
    plot(history, {
      marks: line("wait", history.map((point) => (point.started ? mean(point) : null)), top),
      scale: [top, top / 2, 0].map(duration),
      blank: !all.started && "No task started in this time",
      describe: (point) => (point.started ? `${duration(mean(point))} on average` : "none started"),
    }),
  );
}

function running(history) {
  const series = (figure) => history.map(({ took }) => took?.[figure] ?? null);
  const top = topFor(series("p95"));
  const describe = ({ took }) =>
    took ? `median ${duration(took.median)}, p95 ${duration(took.p95)}` : "none ended";
  const latest = history.findLast(({ took }) => took)?.took;
  const key = (figure) => h(`span.key.${figure}`, `${figure} ${duration(latest[figure])}`);
  return section(
    "Running time",
    h("div.legend", latest ? ["median", "p95"].map(key) : []),
    plot(history, {
      marks: ["p95", "median"].map((figure) => line(figure, series(figure), top)),
      scale: [top, top / 2, 0].map(duration),
      blank: !latest && "No job ended in this time",
      describe,
    }),
  );
}

function topFor(times) {
  const longest = Math.max(...times, 0.001);
  const unit = [3600, 60].find((seconds) => longest > 2 * seconds) ?? 1;
  return roundedUp(longest / unit) * unit;
}

/** It breaks at each null: a stopped queue has no time of zero. */
function line(style, times, top) {
  const path = times.map((time, index) => {
    if (time === null) return "";
    const place = `${(index + 0.5) * STEP} ${HEIGHT - (time / top) * HEIGHT}`;
    return (times[index - 1] ?? null) === null ? `M${place}h0` : `L${place}`;
  });
  return svg(`path.${style}`, { d: path.join("") });
}

function plot(history, { marks, scale, blank, describe }) {
  const width = history.length * STEP;
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x2: width, y1: y, y2: y }));
  const hovers = history.map((point, index) =>
    svg(
      "rect.hover",
      { x: index * STEP, width: STEP, height: HEIGHT },
      svg("title", `${clock(point.at)}: ${describe(point)}`),
    ),
  );
  const frame = {
    viewBox: `0 0 ${width} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Latest: ${describe(history.at(-1))}`,
  };
  const times = [0, 1, 2].map((third) => clock(history[(third * history.length) / 3].at));
  return h(
    "div.plot",
    h("div.scale", blank ? [] : scale.map((text) => h("span", text))),
    svg("svg", frame, grid, svg("g", marks), hovers),
    blank && h("p.blank", blank),
    h(
      "div.times",
      [...times, `now (${zoneName()})`].map((text) => h("span", text)),
    ),
  );
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 5, 6, 8, 10].find((factor) => factor * power >= value) * power;
}
