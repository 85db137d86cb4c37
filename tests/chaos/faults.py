"""The faults. They overlap: a process may stay frozen while the next ones strike."""

import contextlib
import random
import secrets
import threading
import time

import psutil

from support import Api, until

WEIGHTS = {
    "kill_worker": 8,
    "freeze_worker": 2,
    "freeze_unsupervised": 2,
    "drop_responses": 4,
    "expire_tokens": 2,
    "kill_server": 2,
    "long_outage": 0.5,
}
DROPS = 5
REAPED_AFTER = 1.2  # past a lease's end


def schedule(plan):
    """(second, kind, draw) for each fault. Every kind comes once before chance takes over."""
    chance = random.Random(plan.seed)
    weights = {"kill_worker": 1} if plan.limits else WEIGHTS
    kinds = [*weights, *chance.choices(list(weights), list(weights.values()), k=plan.faults)]
    # Each comes early in a round of pushes, when the workers are busiest.
    return [
        ((place + 1 + chance.uniform(0.05, 0.5)) * plan.gap, kind, chance.random())
        for place, kind in enumerate(kinds[: plan.faults])
    ]


class Faults:
    def __init__(self, plan, server, proxy, supervisor, victims):
        self._plan = plan
        self._server = server
        self._proxy = proxy
        self._supervisor = supervisor
        self._victims = victims
        self._thaws = []
        self.dealt = []
        self.strikes = []
        """For each process that was killed or frozen: its pid, the kind, from when and to when."""
        self.dropped = []

    def deal_all(self):
        start = time.monotonic()
        for second, kind, draw in schedule(self._plan):
            # After a slow fault the workers still get a moment to come back.
            time.sleep(max(self._plan.gap / 2, start + second - time.monotonic()))
            self.dealt.append((kind, time.time()))
            getattr(self, kind)(draw)
        for thaw in self._thaws:
            thaw.join()

    def _pick(self, draw):
        victims = until(self._victims)
        return victims[int(draw * len(victims))]

    def kill_worker(self, draw):
        victim, at = self._pick(draw), time.time()
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
        self.strikes.append((victim.pid, "kill", at, time.time()))

    def freeze_worker(self, draw):
        """Its supervisor kills it."""
        self._freeze(self._pick(draw))

    def freeze_unsupervised(self, draw):
        """It wakes to find that others have taken its tasks."""
        self._freeze(self._pick(draw), self._supervisor)

    def _freeze(self, victim, *others):
        def to_all(action):
            for process in (victim, *others):
                with contextlib.suppress(psutil.NoSuchProcess):
                    action(process)

        def thaw():
            to_all(psutil.Process.resume)
            self.strikes.append((victim.pid, "freeze", at, time.time()))

        at = time.time()
        to_all(psutil.Process.suspend)
        self._thaws.append(threading.Timer(self._plan.lease + REAPED_AFTER, thaw))
        self._thaws[-1].start()

    def drop_responses(self, draw):
        """The server does the work, and the caller never hears of it."""
        self.dropped.append(self._proxy.once("POST /api/", "drop-response", DROPS))
        if draw < 0.3:
            self._proxy.cut()

    def expire_tokens(self, _):
        """Under a new secret the server takes every token for a guest's, as it does an old one."""
        with Api(self._server) as api:
            secret = {"secret": secrets.token_hex(25)}
            api.ok("PATCH", "/collections/_superusers", {"authToken": secret})

    def kill_server(self, _, down_for=0):
        self._server.process.kill()
        self._server.stop()
        time.sleep(down_for)
        self._server.start()

    def long_outage(self, draw):
        """Every lease runs out, and yet no task may run again."""
        self.kill_server(draw, down_for=self._plan.lease + REAPED_AFTER)
