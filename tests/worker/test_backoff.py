"""In a large fleet, the losers of a race for a task wait a moment before the next."""

from pbqueue import Queue
from pbqueue.worker.backoff import FEW, LONGEST, ClaimBackoff
from support import until


def after_a_race(rivals, won):
    backoff = ClaimBackoff()
    backoff.set_rivals(rivals)
    backoff.on_push(1)
    backoff.on_claim(won=won)
    backoff.on_push(2)
    return backoff


def test_only_a_loser_among_many_waits_and_only_until_it_wins():
    assert after_a_race(FEW, won=False).claim_at == 0
    assert after_a_race(500, won=True).claim_at == 0
    loser = after_a_race(500, won=False)
    claim_at = loser.claim_at
    loser.on_push(2)
    assert 2 < claim_at == loser.claim_at <= 2 + LONGEST
    loser.on_claim(won=True)
    loser.on_push(2)
    assert loser.claim_at == 0


def test_a_large_fleet_takes_every_task_with_few_empty_claims(queue, proxy, api):
    """With no backoff, all eight would claim at each push."""
    seen, pushes = [], 40
    for number in range(50):  # the rest of the fleet, which is on other machines
        info = '{"queues":{"jobs":1}}'.replace("{", "{ ")
        api.sql(f"INSERT INTO _queue_workers VALUES ('far{number}', 0, unixepoch(), '{info}')")
    fleet = [Queue("jobs", connection=proxy.connection()) for _ in range(8)]
    for member in fleet:
        member.process()(seen.append)
    until(lambda: proxy.count("POST /api/realtime") == len(fleet))
    proxy.requests.clear()
    for n in range(pushes):
        queue.push(n)
        until(lambda: n in seen)  # noqa: B023
    assert proxy.count("queue_exchanges") < pushes * len(fleet) * 0.7

    for member in fleet[:-1]:
        member.close()
    queue.push(pushes)
    until(lambda: seen == list(range(pushes + 1)))
    fleet[-1].close()
