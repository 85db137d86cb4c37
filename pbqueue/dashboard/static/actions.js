// The buttons that change something: what each asks first, sends, and says afterwards.

import { post } from "./api.js";
import { $, h, render } from "./dom.js";
import { plural } from "./format.js";

const NOTICE_TIME = 6000;
const DOUBLE_CLICK = 800;
const NO_PRESS = { timeStamp: -Infinity };
const AFRESH = "They start afresh, with all of their attempts.";

const underWay = new Set();
let noticeTimer;
let lastPress = NO_PRESS;

/** A question with "{tasks}" is asked with a fresh count, and no more than that are changed. */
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

export const pauseLimitButton = ({ name, paused }) =>
  button(paused ? "Resume" : "Pause", paused ? "resume" : "pause", { queue: null, shared: name });

export const pauseAllButton = () =>
  button("Pause all", "pause", { queue: null }, [
    "Pause every queue?",
    "Running tasks finish. No other starts until you resume, also in queues that come later.",
  ]);

export const resumeAllButton = () =>
  button("Resume all", "resume", { queue: null }, [
    "Resume every queue?",
    "This also ends the pauses of single queues and of shared limits.",
  ]);

export const retryAllButton = ({ queue }) =>
  button("Retry all", "retry", { queue }, ["Retry {tasks} that failed?", AFRESH]);

export const retryCauseButtons = (queue, { pattern: cause, count, retrying }) => [
  count > retrying &&
    button("Retry these", "retry", { queue, cause }, ["Retry {tasks} with this cause?", cause]),
  retrying > 0 &&
    button("Retry now", "retry", { queue, cause, now: true }, [
      "End the backoff of {tasks} with this cause?",
      cause,
    ]),
];

export const tenantButtons = (queue, { name: tenant }) => [
  button("Cancel", "cancel", { queue, tenant }, [
    "Cancel {tasks} of this tenant?",
    `${tenant}. Those that run are asked to stop.`,
  ]),
  button("Purge", "purge", { queue, tenant }, [
    "Delete {tasks} of this tenant?",
    `${tenant}. That takes all but the running ones, results too. It cannot be undone.`,
  ]),
];

export function taskButton({ queue, id, state, cancel_requested }) {
  if (state === "failed") return button("Retry", "retry", { queue, id });
  if (state === "cancelled") {
    return button("Start again", "restart", { queue, id }, [
      `Start task ${id} again?`,
      "The tasks that were cancelled because of it start again too.",
    ]);
  }
  if (cancel_requested) return h("span.badge.warn", "asked to stop");
  if (["succeeded", "expired"].includes(state)) return null;
  const effect = state === "running" ? "Its handler is asked to stop." : "It will not run.";
  return button("Cancel task", "cancel", { queue, id }, [`Cancel task ${id}?`, effect]);
}

const whose = ({ queue, shared }) => queue ?? (shared ? `the limit ${shared}` : "every queue");
const NOT_STARTED = "Nothing was started: it has changed meanwhile, or a newer task holds its key.";

const OUTCOMES = {
  pause: (_, body) => `Paused ${whose(body)}.`,
  resume: (_, body) => `Resumed ${whose(body)}.`,
  cancel({ count, stopping }, { id }) {
    if (!id) return `Cancelled ${plural(count, "task")}.${stopping ? " Some still run." : ""}`;
    if (stopping) return "Asked the task to stop. It runs until its handler does.";
    return count ? "Cancelled the task." : "The task had already ended.";
  },
  purge: ({ count }) => `Deleted ${plural(count, "task")}.`,
  retry: ({ count }) => (count ? `Retried ${plural(count, "task")}.` : NOT_STARTED),
  restart: ({ count }) => (count ? "Started the task again." : NOT_STARTED),
};

/** By its second click, another button may stand where the first was. */
function isSecondClick(click) {
  const { timeStamp, clientX, clientY } = lastPress;
  const isNear = Math.hypot(click.clientX - clientX, click.clientY - clientY) < 12;
  return isNear && click.timeStamp - timeStamp < DOUBLE_CLICK;
}

/** Do what a button stands for. Resolves to whether anything was sent. */
export async function perform(pressed, click) {
  const { action, question } = pressed.dataset;
  if (isSecondClick(click) || underWay.has(action)) return false;
  lastPress = click;
  const { name, body } = JSON.parse(action);
  underWay.add(action);
  pressed.setAttribute("aria-disabled", "true");
  try {
    const agreed = question ? await ask(pressed.textContent, name, body, JSON.parse(question)) : body;
    if (!agreed) return false;
    notify("Working…", { stays: true });
    notify(OUTCOMES[name](await post(name, agreed), body));
  } catch (trouble) {
    notify(`The ${name} may not have happened. ${trouble.message}`, { stays: true, trouble });
  } finally {
    underWay.delete(action);
    pressed.removeAttribute("aria-disabled");
  }
  return true;
}

/** Resolves to the body that was agreed to, if any. */
async function ask(verb, name, body, [question, detail]) {
  const isCounted = question.includes("{tasks}");
  if (!isCounted && name !== "cancel") return (await confirmed(verb, question, detail)) && body;
  notify("Counting…", { stays: true });
  const { count, last, also = "" } = await post(name, { ...body, dry_run: true });
  notify(count ? "" : "No such task is left.");
  const asked = question.replace("{tasks}", plural(count, "task"));
  const isAgreed = count > 0 && (await confirmed(verb, asked, `${detail} ${also}`.trim()));
  return isAgreed && (isCounted ? { ...body, limit: count, last } : body);
}

function confirmed(verb, question, detail) {
  const dialog = $("#confirm");
  render($("#confirm h2"), question);
  render($("#confirm p"), detail);
  render($("#confirm .primary"), verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const answer = () => {
      if (dialog.returnValue !== "yes") lastPress = NO_PRESS;
      resolve(dialog.returnValue === "yes");
    };
    dialog.addEventListener("close", answer, { once: true });
  });
}

// The second half of a double click must neither answer a question nor reach what was behind it.
$("#confirm").addEventListener("click", (click) => {
  if (click.detail && isSecondClick(click)) click.preventDefault();
  else if (click.target.matches("button")) lastPress = click;
});

export function notify(text, { stays = false, trouble = null } = {}) {
  clearTimeout(noticeTimer);
  $("#notice").dataset.trouble = trouble?.kind ?? "";
  render($("#notice"), text, trouble && h("button.plain", "Close"));
  if (!stays) noticeTimer = setTimeout(() => notify("", { stays: true }), NOTICE_TIME);
}

/** The server answers again, so a notice of its outage is old. */
export function onRecovery() {
  if (["offline", "unreachable", "schema"].includes($("#notice").dataset.trouble)) {
    notify("It answers again. Check whether your last action took effect.");
  }
}

$("#notice").addEventListener("click", ({ target }) => target.matches("button") && notify(""));
