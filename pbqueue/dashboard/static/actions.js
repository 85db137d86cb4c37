// The buttons that change something: what each asks first, sends, and says afterwards.

import { post } from "./api.js";
import { $, h, render } from "./dom.js";
import { plural } from "./format.js";

const NOTICE_TIME = 6000;
const AFRESH = "They start afresh, with all of their attempts.";

const underWay = new Set();
let noticeTimer;

function button(label, name, body, question = null) {
  const action = JSON.stringify({ name, body });
  const attributes = {
    "data-action": action,
    "data-question": question && JSON.stringify(question),
    "aria-disabled": underWay.has(action) && "true",
  };
  return h("button", attributes, label);
}

export const pauseButton = ({ queue, paused }) =>
  paused ? button("Resume", "resume", { queue }) : button("Pause", "pause", { queue });

export const pauseAllButton = () =>
  button("Pause all", "pause", { queue: null }, [
    "Pause every queue?",
    "Running tasks finish. No other starts until you resume.",
  ]);

export const resumeAllButton = () =>
  button("Resume all", "resume", { queue: null }, [
    "Resume every queue?",
    "This also ends the pauses of single queues.",
  ]);

export const retryAllButton = ({ queue, failed }) =>
  button("Retry all", "retry", { queue }, [`Retry ${plural(failed, "failed task")}?`, AFRESH]);

export const retryCauseButton = (queue, { pattern, count }) =>
  button("Retry these", "retry", { queue, cause: pattern }, [
    `Retry ${plural(count, "task")} with this cause?`,
    pattern,
  ]);

export function taskButton({ queue, id, state, cancel_requested }) {
  if (state === "failed") return button("Retry", "retry", { queue, id });
  if (cancel_requested || ["succeeded", "cancelled", "expired"].includes(state)) return null;
  const effect = state === "running" ? "Its handler is told to stop." : "It will not run.";
  return button("Cancel task", "cancel", { queue, id }, [
    `Cancel task ${id}?`,
    `${effect} This cannot be undone.`,
  ]);
}

const OUTCOMES = {
  pause: (_, queue) => `Paused ${queue ?? "every queue"}.`,
  resume: (_, queue) => `Resumed ${queue ?? "every queue"}.`,
  cancel: ({ count }) => (count ? "Cancelled the task." : "The task had already ended."),
  retry: ({ count }) =>
    count
      ? `Retried ${plural(count, "task")}.`
      : "Nothing was retried: it is no longer failed, or a newer task holds its key.",
};

/** Do what a button stands for. Resolves to whether anything was sent. */
export async function perform(pressed) {
  const { action, question } = pressed.dataset;
  if (underWay.has(action)) return false;
  if (question && !(await confirmed(pressed.textContent, ...JSON.parse(question)))) return false;
  const { name, body } = JSON.parse(action);
  underWay.add(action);
  pressed.setAttribute("aria-disabled", "true");
  notify("Working…", { stays: true });
  try {
    notify(OUTCOMES[name](await post(name, body), body.queue));
  } catch (trouble) {
    notify(`The ${name} may not have happened. ${trouble.message}`, { stays: true });
  } finally {
    underWay.delete(action);
    pressed.removeAttribute("aria-disabled");
  }
  return true;
}

function confirmed(verb, question, detail) {
  const dialog = $("#confirm");
  render($("#confirm h2"), question);
  render($("#confirm p"), detail);
  render($("#confirm .primary"), verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

export function notify(text, { stays = false } = {}) {
  clearTimeout(noticeTimer);
  render($("#notice"), text);
  if (!stays) noticeTimer = setTimeout(() => render($("#notice")), NOTICE_TIME);
}
