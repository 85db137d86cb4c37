-- Limits that several queues share. A worker that has such a queue makes its exchanges here, and
-- `claim_under_limit` works out what the limit grants before each claim. The plain exchange grants nothing.
--
-- A queue that wants more than it gets waits in _queue_members, and the others yield to it: for slots if
-- they have more running, and for the rate if they have used more of it. So a costly task gets its turn.
-- While the call runs, the one row of _queue_grant holds its working figures.

CREATE MACRO limit_of (queue) AS (SELECT limit_name FROM _queue_members WHERE queue = :queue);
CREATE MACRO cost AS iif(rate_cost > 0, rate_cost, 1);

-- For how many seconds the others yield to a queue whose worker should have come.
CREATE MACRO grace AS 1;

CREATE MACRO running_in (queue) AS (SELECT count(*) FROM queue_locks WHERE queue = :queue);
CREATE MACRO running_under (name) AS
  (SELECT count(*) FROM queue_locks WHERE queue IN (SELECT queue FROM _queue_members WHERE limit_name = :name));

-- The reply is that of a plain exchange, with another line after each claim's, and the notifications last.
CREATE CALL limited_exchange ON queue_limited_exchanges (acks, claims, room, check_leases, renews, run_times, corrections) BEGIN
  $begin_exchange(:acks, :room, :check_leases, :renews);
  $add_run_times(:run_times);
  DELETE FROM queue_limited_exchanges WHERE worker = NEW.worker;

  CALL correct_cost (**item.value) FROM $each(:corrections) item;

  CALL claim_under_limit (call => NEW.id, worker => NEW.worker, claim => NEW.id || item.key, **item.value)
  FROM $each(:claims) item;

  CALL announce_free_slots (name => name) FROM _queue_limits limits WHERE was_full AND max_running > $running_under(limits.name);

  INSERT INTO queue_limited_exchanges (id, me, engine, worker, created, reply)
  SELECT id, id, engine, worker, created, reply || char(10) || $notifications FROM queue_exchanges WHERE worker = NEW.worker;
  UPDATE queue_exchanges SET reply = 'null' WHERE worker = NEW.worker;
  $notifications_sent;
END;

CREATE VERB announce_free_slots ON queue_limited_exchanges (name TEXT) BEGIN
  UPDATE _queue_limits SET was_full = false WHERE name = :name;
  $wake_members(limit_name = :name);
END;

CREATE MACRO wake_members (condition) AS
  INSERT INTO _queue_wakeups (queue) SELECT queue FROM _queue_members member
  WHERE :condition AND $count_of(member.queue, 'ready') > 0 ON CONFLICT DO NOTHING;

CREATE VERB claim_under_limit ON queue_limited_exchanges (
  call TEXT, worker TEXT, claim TEXT, queue TEXT, want NUMBER, slots NUMBER, shared NUMBER, lease NUMBER, version NUMBER
) BEGIN
  REPLACE INTO _queue_grant (id, name, version, own_allowance, wanted)
  SELECT 1, $limit_of(:queue), $next_version(:queue, :version), coalesce($allowance(:queue), 1e9),
    min(:want, :slots - iif(:shared, taken, 0), room - taken) FROM _queue_exchange;

  CALL grant (queue => :queue, name => name, version => version, wanted => CAST(max(0, min(wanted, own_allowance)) AS INT))
  FROM _queue_grant WHERE name NOT NULL;

  CALL claim (
    call => :call, worker => :worker, claim => :claim, queue => :queue, want => :want, slots => :slots,
    shared => :shared, lease => :lease, version => :version, granted => iif(tasks < wanted OR paused_until > $clock, tasks, 1e9)
  ) FROM _queue_grant;

  CALL charge (queue => :queue, name => name, cost => (
    SELECT total((SELECT $cost FROM queue_tasks WHERE id = held.task)) FROM queue_locks held WHERE claim = :claim
  )) FROM _queue_grant WHERE name NOT NULL;

  CALL wait_for_limit (queue => :queue, name => name, version => version) FROM _queue_grant WHERE name NOT NULL;

  UPDATE queue_exchanges SET reply = reply || char(10) || (
    SELECT json_object('retry_at', retry_at, 'paused_until', paused_until, 'needs_upkeep', is_too_costly) FROM _queue_grant
  ) WHERE id = :call;
END;

-- The other queues that wait for a slot or for the rate, and could use it.
CREATE MACRO rivals (name, queue, reason) AS FROM _queue_members rival
  WHERE limit_name = :name AND queue != :queue AND waits_for = :reason AND waits_until > $clock
    AND $count_of(rival.queue, 'ready') > 0;

CREATE VERB grant ON queue_limited_exchanges (queue TEXT, name TEXT, version NUMBER, wanted NUMBER) BEGIN
  -- A queue saves nothing up while it is idle. One that was just served may only have lacked a free slot.
  UPDATE _queue_members SET used = max(used, (
    SELECT used - iif(served_at > $clock - $grace, coalesce(refill, 0) * $grace, 0) FROM _queue_limits WHERE name = :name
  )) WHERE queue = :queue AND NOT coalesce(waits_until > $clock, false);

  UPDATE _queue_grant SET
    wanted = (SELECT count(*) FROM (SELECT 1 $line(:queue, :version) LIMIT :wanted)),
    (paused_until, free) = (SELECT paused_until, max(0, max_running - $running_under(:name)) FROM _queue_limits WHERE name = :name),
    slot_rival = (SELECT queue $rivals(:name, :queue, 'slot') ORDER BY $running_in(rival.queue), served_at LIMIT 1),
    rate_rival = (SELECT queue $rivals(:name, :queue, 'rate') ORDER BY used LIMIT 1);

  -- Beside a rival it takes its part of the free slots, or what makes the two even.
  UPDATE _queue_grant SET by_slots = iif(slot_rival IS NULL, free, min(free, max(
    free / (SELECT 1 + count(*) $rivals(:name, :queue, 'slot')),
    $running_in(slot_rival) - $running_in(:queue) + (
      (SELECT served_at FROM _queue_members WHERE queue = :queue) <= (SELECT served_at FROM _queue_members WHERE queue = slot_rival)
    )
  )));

  CALL grant_rate (
    queue => :queue, name => name, version => :version, amount => amount, period => period, burst => burst
  ) FROM _queue_limits WHERE name = :name AND rate NOT NULL;

  UPDATE _queue_grant SET tasks = iif(paused_until > $clock, 0, min(wanted, coalesce(by_slots, wanted), coalesce(by_rate, wanted)));
END;

-- A rate is paced like a queue's own, except that a costly task leaves the bucket in debt. The bucket
-- alone would then let too much into one period, so _queue_spending also records the last one, in 200 parts.
CREATE MACRO remembered_for (period) AS :period * 1.01;
CREATE MACRO part_of (time, period) AS (1 + CAST(:time * 200 / :period AS INT)) * :period / 200.0;
CREATE MACRO credit AS min(burst, ($clock - empty_at) * refill);

CREATE VERB grant_rate ON queue_limited_exchanges (
  queue TEXT, name TEXT, version NUMBER, amount NUMBER, period NUMBER, burst NUMBER
) BEGIN
  -- Times far in the future are left from a clock that was corrected.
  DELETE FROM _queue_spending WHERE limit_name = :name AND at NOT BETWEEN $clock - $remembered_for(:period) AND $clock + :period;
  UPDATE _queue_limits SET empty_at = min(empty_at, $clock + 2 * :period) WHERE name = :name;

  UPDATE _queue_grant SET
    credit = (SELECT $credit FROM _queue_limits WHERE name = :name),
    unspent = :amount - (SELECT total(cost) FROM _queue_spending WHERE limit_name = :name),
    share = coalesce((SELECT used FROM _queue_members WHERE queue = rate_rival) + :burst, 1e300)
      - (SELECT used FROM _queue_members WHERE queue = :queue);

  -- Each of the three holds for some first tasks and then for no other, so the least count wins.
  UPDATE _queue_grant SET (by_rate, by_share, is_too_costly) = (
    SELECT CAST(min(total(before + min(cost, 1) <= credit), total(before + cost <= unspent + 1e-6), total(before <= share)) AS INT),
      total(before <= share), coalesce(max(cost) > :amount, false)
    FROM (
      SELECT cost, total(cost) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
      FROM (SELECT $cost AS cost $line(:queue, :version) LIMIT (SELECT wanted FROM _queue_grant))
    )
  );

  INSERT INTO _queue_follow_ups (queue, task, state) SELECT :queue, id, 'too_costly'
  FROM (SELECT id, rate_cost $line(:queue, :version) LIMIT (SELECT iif(is_too_costly, 250, 0) FROM _queue_grant))
  WHERE rate_cost > :amount;
END;

CREATE VERB fail_too_costly ON queue_commands (queue TEXT, task TEXT) BEGIN
  CALL move (task => :task, state => 'failed', reason => why, summary => why) FROM (
    SELECT printf('Its cost of %.15g can never fit the rate %s of the limit %s. Split the task, or raise the rate.', cost, rate, name) AS why
    FROM _queue_limits, (SELECT rate_cost AS cost FROM queue_tasks WHERE id = :task AND state = 'ready' LIMIT 1)
    WHERE name = $limit_of(:queue) AND cost > amount
  );
  $wake(:queue);
END;

CREATE VERB charge ON queue_limited_exchanges (queue TEXT, name TEXT, cost NUMBER) BEGIN
  SELECT RAISE(IGNORE) WHERE :cost = 0;

  UPDATE _queue_limits SET
    empty_at = coalesce($clock - ($credit - :cost) / refill, 0),
    used = max(used, (SELECT used FROM _queue_members WHERE queue = :queue))
  WHERE name = :name;
  UPDATE _queue_members SET used = used + :cost, served_at = $clock WHERE queue = :queue;

  INSERT INTO _queue_spending (limit_name, at, cost)
  SELECT name, $part_of($clock, period), :cost FROM _queue_limits WHERE name = :name AND rate NOT NULL
  ON CONFLICT DO UPDATE SET cost = cost + excluded.cost;
END;

-- A job has spent another amount than the cost that was charged `at` its claim.
CREATE VERB correct_cost ON queue_limited_exchanges (queue TEXT, at NUMBER, change NUMBER) BEGIN
  CALL charge (queue => :queue, name => $limit_of(:queue), cost => :change) WHERE :change > 0;
  SELECT RAISE(IGNORE) WHERE :change > 0;

  UPDATE _queue_spending SET cost = max(0, cost + :change) WHERE limit_name = $limit_of(:queue)
    AND at = (SELECT $part_of(:at, period) FROM _queue_limits WHERE name = $limit_of(:queue));
  UPDATE _queue_limits SET empty_at = empty_at + coalesce(:change / refill, 0) WHERE name = $limit_of(:queue);
  UPDATE _queue_members SET used = used + :change WHERE queue = :queue;

  $wake_members(limit_name = $limit_of(:queue) AND waits_for = 'rate' AND yields_to IS NULL);
END;

-- After a claim: note why the queue got less than it wanted, and when it should ask again.
CREATE VERB wait_for_limit ON queue_limited_exchanges (queue TEXT, name TEXT, version NUMBER) BEGIN
  UPDATE _queue_grant SET (reason, yields_to) = (
    SELECT iif(by_rate = tasks, 'rate', 'slot'),
      iif(by_rate = tasks, iif(by_share = tasks, rate_rival, NULL), iif(free > tasks, slot_rival, NULL))
  ) WHERE tasks < wanted AND NOT is_too_costly AND paused_until <= $clock;

  UPDATE _queue_limits SET was_full = true
  WHERE name = :name AND (SELECT reason = 'slot' AND yields_to IS NULL FROM _queue_grant);

  -- One that waits for a slot has no timer, and is woken.
  $wake_members(queue = (SELECT yields_to FROM _queue_grant) AND waits_until = $never);
  UPDATE _queue_members SET waits_until = $clock + $grace WHERE queue = (SELECT yields_to FROM _queue_grant) AND waits_until = $never;

  UPDATE _queue_grant SET retry_at = (SELECT waits_until FROM _queue_members WHERE queue = _queue_grant.yields_to);
  CALL time_the_rate (name => :name, cost => (SELECT $cost $line(:queue, :version) LIMIT 1))
  FROM _queue_grant WHERE reason = 'rate' AND yields_to IS NULL;

  -- A worker that has no slot free says nothing about the queue's other workers.
  UPDATE _queue_members SET (waits_for, yields_to, waits_until) = (
    SELECT reason, yields_to, iif(reason IS NULL, NULL, coalesce(retry_at + $grace, $never)) FROM _queue_grant
  ) WHERE queue = :queue AND ((SELECT wanted > 0 OR own_allowance < 1 FROM _queue_grant) OR $count_of(:queue, 'ready') = 0);

  CALL end_yielding (queue => member.queue) FROM _queue_members member, _queue_members own
  WHERE own.queue = :queue AND member.limit_name = :name AND member.yields_to = :queue AND (
    own.waits_for IS NOT member.waits_for OR (SELECT tasks > 0 FROM _queue_grant) AND (
      member.waits_for = 'slot' OR member.used <= own.used + (SELECT burst FROM _queue_limits WHERE name = :name)
    )
  );
END;

CREATE VERB end_yielding ON queue_limited_exchanges (queue TEXT) BEGIN
  UPDATE _queue_members SET yields_to = NULL, waits_until = $clock + $grace WHERE queue = :queue;
  $wake(:queue);
END;

-- When the bucket is half full, and enough of the last period has passed for the next task to fit.
CREATE VERB time_the_rate ON queue_limited_exchanges (name TEXT, cost NUMBER) BEGIN
  UPDATE _queue_grant SET retry_at = (
    SELECT max(empty_at + max(1, burst / 2) / refill, $remembered_for(period) + coalesce((
      SELECT max(at) FROM (
        SELECT at, total(cost) OVER (ORDER BY at DESC) AS since FROM _queue_spending WHERE limit_name = :name
      ) WHERE since + :cost > amount + 1e-6
    ), 0)) + 0.001 FROM _queue_limits WHERE name = :name
  );
END;

CREATE MACRO make_limit (name) AS INSERT INTO _queue_limits (name) SELECT :name WHERE :name NOT NULL ON CONFLICT DO NOTHING;

CREATE MACRO join_limit (queue, name, condition) AS
  DELETE FROM _queue_members WHERE queue = :queue AND limit_name IS NOT :name AND :condition;
  $make_limit(iif(:condition, :name, NULL));
  INSERT INTO _queue_members (queue, limit_name) SELECT :queue, :name WHERE :name NOT NULL AND :condition ON CONFLICT DO NOTHING;

-- These commands have no queue, so their events make all workers look. Null lifts a limit, and one that is not given stays.
CREATE COMMAND configure_limit (name, max_running = NULL, rate = NULL, amount = NULL, period = NULL, refill = NULL, burst = NULL) BEGIN
  $make_limit(:name);

  UPDATE _queue_limits SET max_running = :max_running WHERE name = :name AND GIVEN :max_running;

  -- A debt keeps its size at the new pace.
  UPDATE _queue_limits SET
    rate = :rate, amount = :amount, period = :period, refill = :refill, burst = :burst,
    empty_at = coalesce($clock - $credit / :refill, 0)
  WHERE name = :name AND GIVEN :rate;

  UPDATE _queue_members SET waits_for = NULL, waits_until = NULL, yields_to = NULL WHERE limit_name = :name;
END;

-- A pause never shortens another. With no `seconds`, it ends.
CREATE COMMAND pause_limit (name, seconds) BEGIN
  $make_limit(:name);
  UPDATE _queue_limits SET paused_until = coalesce(max(paused_until, $clock + :seconds), 0), paused_at = $clock WHERE name = :name;
END;

CREATE QUERY limits () BEGIN
  $answer((
    SELECT json_array($clock, json_group_array(json_object(
      'name', name, 'max_running', max_running, 'rate', rate, 'paused_until', paused_until, 'running', $running_under(limits.name),
      'spent', (SELECT total(cost) FROM _queue_spending WHERE limit_name = limits.name AND at > $clock - period),
      'queues', json((SELECT json_group_array(queue) FROM _queue_members WHERE limit_name = limits.name))
    ))) FROM _queue_limits limits
  ));
END;
