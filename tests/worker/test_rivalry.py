from pbqueue import Queue
from pbqueue.worker.loop import Worker
from pbqueue.worker.rivalry import FEW, LONGEST, Rivalry
from support import until


def after_a_race(rivals, tasks):
    rivalry = Rivalry()
    rivalry.rivals = rivals
    rivalry.hear_of_push(1)
    rivalry.claimed(tasks)
    return rivalry


def test_only_a_loser_among_many_hesitates_and_only_until_it_wins():
    assert after_a_race(FEW, tasks=0).hear_of_push(2) == 2
    assert after_a_race(500, tasks=1).hear_of_push(2) == 2
    loser = after_a_race(500, tasks=0)
    claim_at = loser.hear_of_push(2)
    assert 2 < claim_at <= 2 + LONGEST and loser.hear_of_push(2) == claim_at
    loser.claimed(1)
    assert loser.hear_of_push(2) == 2


def test_workers_that_hesitate_still_take_every_task(server, queue):
    seen, fleet = [], [Queue("jobs", connection=server.connection()) for _ in range(FEW + 3)]
    for count, member in enumerate(fleet, 1):
        member.process()(seen.append)
        until(lambda: len(queue.connection.workers()) == count)  # noqa: B023
    (feed,) = fleet[-1].connection.session.local(Worker).feeds
    until(lambda: feed.rivalry.rivals == FEW + 2)
    for n in range(10):
        queue.push(n)
        until(lambda: n in seen)  # noqa: B023
    for member in fleet[:-1]:
        member.close()
    queue.push(10)
    until(lambda: seen == list(range(11)))
