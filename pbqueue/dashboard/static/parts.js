// The pieces that several views are made of.

import { h } from "./dom.js";
import { exact, number, relative } from "./format.js";
import { to } from "./route.js";

export const queueLink = (name) => h("a.name", { href: to("queue", { name }) }, name);
export const taskLink = (id) => h("a.mono", { href: to("task", { id }) }, id);
export const badge = (text, tone) => h(`span.badge.${tone}`, text);
export const count = (value, tone = "strong") => h(`span.${value ? tone : "quiet"}`, number(value));

const TONES = { succeeded: "good", running: "busy", failed: "bad", expired: "warn" };
export const stateBadge = (state) => badge(state, TONES[state] ?? "idle");

export const time = (moment, now) =>
  h("time", { datetime: moment, title: exact(moment) }, relative(moment, now));

/** Text from the server, with the commands in it set as code. */
export const sentence = (text) =>
  text.split(/`(pbqueue [^`]*)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const heading = (title, ...buttons) =>
  h("div.heading", h("h1", title), h("div.buttons", buttons));

export const section = (title, extra, ...content) =>
  h("section.card", { "data-key": title }, h("div.card-head", h("h2", title), extra), content);

export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));

export const progress = (task) => [
  task.progress > 0 && h("progress", { value: task.progress, "aria-label": "Progress" }),
  task.message && h("span.quiet", task.message),
];

/** Each column is [title, its cells' classes, a function from a row to the cell's content]. */
export function table(rows, keyOf, columns) {
  const head = columns.map(([title, style]) => h(`th.${style}`, { scope: "col" }, title));
  const cells = (row) =>
    columns.map(([title, style, cell]) => h(`td.${style}`, { "data-label": title }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row)));
  return h("table", h("thead", h("tr", head)), h("tbody", body));
}

/** Links that choose one of several, each as [text, href, whether it is the chosen one]. */
export function choices(style, label, options) {
  const link = ([text, href, chosen]) => h("a", { href, "aria-current": chosen && "true" }, text);
  return h(`nav.${style}`, { "aria-label": label }, options.map(link));
}
