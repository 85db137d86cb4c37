// Calls `refresh` again and again: never in a hidden tab, and seldom when nobody is at the page.

const ATTENDED = 5_000;
const UNATTENDED = 30_000;
const ATTENTION_SPAN = 5 * 60_000;

export function poller(refresh) {
  let timer;
  let round = 0;
  let running = false;
  let touched = Date.now();
  const isAttended = () => Date.now() - touched < ATTENTION_SPAN;

  function stop() {
    running = false;
    round++;
    clearTimeout(timer);
  }

  /** `refresh` is given a function that says whether its answer is still wanted. */
  async function now() {
    stop();
    running = true;
    if (document.hidden) return;
    const mine = round;
    try {
      await refresh(() => mine === round);
    } finally {
      if (mine === round) timer = setTimeout(now, isAttended() ? ATTENDED : UNATTENDED);
    }
  }

  function touch() {
    const wasAway = !isAttended();
    touched = Date.now();
    if (wasAway && running) now();
  }

  for (const event of ["pointermove", "pointerdown", "keydown"]) addEventListener(event, touch);
  document.addEventListener("visibilitychange", () => {
    touched = Date.now();
    if (running) now();
  });
  return { now, stop };
}
