-- The hot call of workers: acknowledge plain successes and claim. Every other outcome is a report.
--
-- The reply is JSON Lines: first what concerns all queues, then a line for each of `claims`.
-- While the call runs, the one row of _queue_exchange holds its working figures: see
-- migrations/002_before_format_2.sql for its columns.

CREATE MACRO reply_bytes AS 1000000;

CREATE CALL exchange ON queue_exchanges (acks, claims, room, check_leases, renews, run_times) BEGIN
  $begin_exchange(:acks, :room, :check_leases, :renews);
  $add_run_times(:run_times);

  CALL claim (call => NEW.id, worker => NEW.worker, claim => NEW.id || item.key, **item.value)
  FROM $each(:claims) item;
END;

CREATE MACRO begin_exchange (acks, room, check_leases, renews) AS
  -- A copy that arrives after the worker's next exchange must do nothing.
  SELECT RAISE(IGNORE) FROM queue_exchanges WHERE worker = NEW.worker AND seq >= NEW.seq;

  -- The application's writes wait for a whole exchange, so exchanges stay short for a minute after one is seen.
  -- Here changes() still tells of the server's last write. It is 0 after any call, whose own row is dropped.
  REPLACE INTO _queue_exchange (id, room, acknowledging, short_until)
  SELECT 1, min(:room, iif(until - $clock BETWEEN 0 AND 60, 250, 2000)), true, until
  FROM (SELECT iif(changes(), $clock + 60, (SELECT short_until FROM _queue_exchange)) AS until LIMIT 1);

  DELETE FROM queue_exchanges WHERE worker = NEW.worker;
  CALL acknowledge (**item.value) FROM $each(:acks) item;
  UPDATE _queue_exchange SET acknowledging = false;

  INSERT INTO queue_exchanges (id, me, engine, worker, seq, created, reply)
  SELECT NEW.id, NEW.id, $version, NEW.worker, NEW.seq, $now, json_object(
    'clock', $clock,
    'upkeep_at', iif($has_backlog, 0, (SELECT min(due) FROM (SELECT due FROM _queue_status_updates LIMIT 100))),
    'lease_ends', $epoch(min(expires)),
    'reaping', coalesce(max(overdue), false)
  )
  FROM queue_locks WHERE :check_leases != '[]' AND queue IN (SELECT value FROM json_each(:check_leases))
    -- A worker that `renews` its leases need not wake for their ends, unless it has given one up.
    AND NOT (:renews AND worker_id = NEW.worker AND expires > $after(lease / 2));

-- Deleting a lock here deletes its task: see `lock_deleted`. A claim's locks are consecutive rows,
-- so a whole claim is named by the first and the last of them, with no list of `tasks`.
CREATE VERB acknowledge ON queue_exchanges (queue TEXT, claim TEXT, first NUMBER, last NUMBER, tasks TEXT) BEGIN
  DELETE FROM queue_locks
  WHERE rowid BETWEEN :first AND :last AND claim = :claim
    AND (:tasks IS NULL OR task IN (SELECT value FROM json_each(:tasks)));
  $count_successes(:queue);
END;

-- Follows the deletion of their locks.
CREATE MACRO count_successes (queue) AS
  INSERT INTO _queue_minutes (minute, queue, succeeded)
  SELECT minute, :queue, done FROM (SELECT changes() AS done LIMIT 1), $this_minute_and_total WHERE done > 0
  ON CONFLICT DO UPDATE SET succeeded = succeeded + excluded.succeeded;

-- The tasks that are next to run, as many as the budget allows. Nothing is filtered.
CREATE MACRO line (queue, version) AS
  FROM queue_tasks WHERE queue = :queue AND payload_version = :version AND state = 'ready'
  ORDER BY priority DESC, line_place;
CREATE MACRO head (queue, version) AS $line(:queue, :version) LIMIT (SELECT tasks FROM _queue_exchange);

-- Each version has a line of its own. Of those up to the worker's, this is the one to take from.
-- Among tenants the oldest task is not the next, so the lines are drawn by lot.
CREATE MACRO next_version (queue, newest) AS iif(:newest = 0, 0, coalesce((
  WITH RECURSIVE versions (version) AS (
    SELECT -1
    UNION ALL
    SELECT $least_ready(payload_version, :queue, payload_version > versions.version) FROM versions WHERE version < :newest
  )
  SELECT version FROM versions WHERE version BETWEEN 0 AND :newest
  ORDER BY (SELECT printf('%020.3f', 5e9 - priority) || iif($first_place(:queue) IS NULL, due, random()) $line(:queue, versions.version) LIMIT 1) LIMIT 1
), 0));

-- A worker wants `want` tasks, of which `slots` can start at once. A limited queue gives no more
-- than those. If the slots are `shared`, what earlier queues of this call gave has filled them.
-- A shared limit gives what it has `granted`.
CREATE VERB claim ON queue_exchanges (
  call TEXT, worker TEXT, claim TEXT, queue TEXT,
  want NUMBER, slots NUMBER, shared NUMBER, lease NUMBER, version NUMBER = 0, granted NUMBER = 0
) BEGIN
  UPDATE _queue_exchange SET allowed = $allowance(:queue);
  UPDATE _queue_exchange SET allowed = min(coalesce(allowed, 1e9), :granted) WHERE $limit_of(:queue) NOT NULL;
  UPDATE _queue_exchange SET tasks = CAST(max(0, min(
    iif(bytes < $reply_bytes, room - taken, 0),                     -- what the call has room for
    :want - iif(:shared, min(:slots, taken), 0),                    -- what the worker still wants
    coalesce(min(allowed, :slots - iif(:shared, taken, 0)), :want)  -- under a limit, what can start now
  )) AS INT);

  UPDATE _queue_exchange SET version = $next_version(:queue, :version), has_versions = :version > 0;

  CALL fit_claim (queue => :queue, version => (SELECT version FROM _queue_exchange));
  CALL reply_to_claim (call => :call, worker => :worker, queue => :queue, version => (SELECT version FROM _queue_exchange));
  CALL lock_tasks (queue => :queue, version => (SELECT version FROM _queue_exchange), worker => :worker, claim => :claim, lease => :lease);
END;

-- Cut the budget to the tasks that are ready, and to the bytes that the reply has left.
CREATE VERB fit_claim ON queue_exchanges (queue TEXT, version NUMBER) BEGIN
  UPDATE _queue_exchange SET (tasks, more, size, wait) = (
    SELECT count(*), count(*) = tasks OR has_versions AND count(*), total(size), coalesce($clock - avg($epoch(due)), 0)
    FROM (SELECT octet_length(task) AS size, due $head(:queue, :version))
  );

  -- The task that crosses the limit is taken too, so a large one is never left behind.
  UPDATE _queue_exchange SET more = true, tasks = (
    SELECT count(*) FROM (
      SELECT total(size) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
      FROM (SELECT octet_length(task) AS size $head(:queue, :version))
    ) WHERE before + bytes < $reply_bytes
  ) WHERE bytes + size > $reply_bytes;
END;

-- The queue's timers and limits, then its tasks. Each is [id, payload, details], where `Details` in claim.py
-- names the items. Most tasks need none of them, or only the first few.
CREATE VERB reply_to_claim ON queue_exchanges (call TEXT, worker TEXT, queue TEXT, version NUMBER) BEGIN
  UPDATE queue_exchanges SET reply = reply || char(10) || '[' || json_object(
    'more', (SELECT more FROM _queue_exchange) AND $count_of(:queue, 'ready') > 0,
    'first_lock', (SELECT 1 + coalesce(max(rowid), 0) FROM queue_locks),
    'allowed', (SELECT allowed FROM _queue_exchange),
    'limit', $limit_of(:queue),
    'paused_until', $paused_until(:queue),
    'bucket', (SELECT json_array($tokens, burst, refill) FROM _queue_settings WHERE queue = :queue AND refill),
    'upkeep_at', $upkeep_at(:queue),
    'next_schedule', (SELECT $schedule FROM _queue_schedules WHERE queue = :queue AND $is_for(:worker) ORDER BY next_at LIMIT 1)
  ) || ',[' || (
    SELECT coalesce(group_concat(item), '') FROM (
      SELECT CASE
        WHEN attempts + stalls + durable + rate_cost OR expires || owner || scheduled_for || bound_record || meta_json != ''
        THEN json_array(id, task || '', json_array(
          keep, created, due, group_name, tenant_name, parents,
          attempts, stalls, durable, owner, $epoch(expires), $epoch(scheduled_for), bound_record, meta_json, $cost
        ))
        WHEN keep THEN json_array(id, task || '', json_array(keep, created, due, group_name, tenant_name, parents))
        WHEN group_name || tenant_name || parents != ''
        THEN json_array(id, task || '', json_array(keep, '', '', group_name, tenant_name, parents))
        ELSE json_array(id, task || '')
      END AS item $head(:queue, :version)
    )
  ) || ']]'
  WHERE id = :call;
END;

-- The counters change once for all of the tasks.
CREATE VERB lock_tasks ON queue_exchanges (queue TEXT, version NUMBER, worker TEXT, claim TEXT, lease NUMBER) BEGIN
  $spend_tokens(:queue, (SELECT tasks FROM _queue_exchange));
  SELECT RAISE(IGNORE) FROM _queue_exchange WHERE tasks = 0;

  INSERT INTO queue_locks (id, task, queue, worker_id, claim, lease, expires, created)
  SELECT id, id, :queue, :worker, :claim, :lease, (SELECT $after(:lease)), (SELECT $now) $head(:queue, :version);

  -- An upsert is an update of many rows by their keys, which no statistics can turn into a scan.
  INSERT INTO queue_tasks (rowid, id) SELECT rowid, '' $head(:queue, :version)
  ON CONFLICT DO UPDATE SET state = 'running';

  UPDATE queue_counts SET tasks = tasks - changes() WHERE id = 'ready' || :queue;

  INSERT INTO _queue_minutes (minute, queue, started, waited)
  SELECT minute, :queue, tasks, tasks * max(0, wait) FROM _queue_exchange, $this_minute_and_total WHERE true
  ON CONFLICT DO UPDATE SET started = started + excluded.started, waited = waited + excluded.waited;

  UPDATE _queue_exchange SET taken = taken + tasks, bytes = bytes + size;
END;
