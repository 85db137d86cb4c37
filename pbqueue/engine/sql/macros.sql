-- Fragments that the other files use as `$name` or `$name{argument}`.
-- `$build` and `$version` come from triggers.py.
--
-- Users may add fields to the collections. So a subquery on a collection qualifies every
-- name that it takes from an outer query: a field called `value` would capture a bare one.

-- Time is the server's, and stands still for the length of a call.
DEFINE clock AS unixepoch('subsec');
DEFINE now AS strftime('%Y-%m-%d %H:%M:%fZ');
DEFINE after AS strftime('%Y-%m-%d %H:%M:%fZ', 'now', ($1) || ' seconds');
DEFINE date AS strftime('%Y-%m-%d %H:%M:%fZ', $1, 'unixepoch');
DEFINE epoch AS unixepoch($1, 'subsec');
DEFINE default_ttl AS 604800;

-- Two builds of the engine stand side by side during an upgrade. Calls enter only
-- the active one, and a verb's name carries its build, so the two never mix.
DEFINE active AS (SELECT build FROM _queue_engine) = '$build';
DEFINE verb AS '$1.$build';

DEFINE ended AS ('succeeded', 'failed', 'cancelled', 'expired');
DEFINE runnable AS iif($1 > $now, 'scheduled', 'ready');

-- The conditions of the partial indexes. A query must repeat one to use its index.
DEFINE parked AS state != 'ready' AND state != 'running';
DEFINE expiring AS expires != '' AND state != 'running';
DEFINE keyed AS unique_key != ''
  AND state != 'succeeded' AND state != 'failed' AND state != 'cancelled' AND state != 'expired';

-- The unfinished task of NEW.queue that has this key. The range and the order keep
-- the planner on the index when its statistics say that the table is tiny.
DEFINE key_holder AS (
  SELECT id FROM queue_tasks
  WHERE queue = NEW.queue AND unique_key BETWEEN $1 AND $1 AND $keyed
  ORDER BY unique_key LIMIT 1
);

-- Expire those of the tasks that $1 picks whose time is up.
DEFINE expire AS
  INSERT INTO queue_reports (op, task, state, args)
  SELECT $verb{move}, id, 'expired', json_object('reason', 'It did not start before it expired.')
  FROM queue_tasks WHERE $1 AND $expiring AND expires <= $now;

DEFINE state_of AS (SELECT state FROM queue_tasks WHERE id = $1);
DEFINE state_here AS (SELECT state FROM queue_tasks WHERE id = $1 AND NEW.queue IN ('', queue));

-- A json column has numeric affinity, which would round a bare number stored as text.
DEFINE exact AS iif($1 BETWEEN '-' AND ':', CAST($1 AS BLOB), $1);

-- An id for a task that no client named: most of the call's id, then a number.
DEFINE new_id AS printf('%.12s%03x', NEW.id, $1);

-- Follows a SELECT or VALUES of (id, queue, state, tasks), where id is state || queue.
DEFINE add_to_count AS ON CONFLICT (id) DO UPDATE SET tasks = tasks + excluded.tasks;

-- Running tasks count as ready, so that a claim writes no counter.
DEFINE counted AS iif($1 = 'running', 'ready', $1);

-- Figures go to the current minute, and to minute 0, which holds the totals.
DEFINE this_minute_and_total AS (SELECT unixepoch() / 60 AS minute UNION ALL SELECT 0);

-- These two read a row of _queue_settings.
DEFINE tokens AS min(burst, ($clock - empty_at) * refill);
DEFINE paused_until AS coalesce(
  (SELECT paused_until FROM _queue_settings WHERE queue = $1),
  (SELECT paused_until FROM _queue_settings WHERE queue = ''),
  0
);

-- When the first task of a queue in a parked state is due.
DEFINE first_due AS (
  SELECT due FROM queue_tasks WHERE queue = $1 AND state = $2 AND $parked ORDER BY due LIMIT 1
);
DEFINE first_expiry AS (
  SELECT expires FROM queue_tasks WHERE queue = $1 AND $expiring ORDER BY expires LIMIT 1
);

-- Whether something has happened that only an upkeep call follows up.
DEFINE behind AS (
  EXISTS (SELECT 1 FROM _queue_inbox)
  OR EXISTS (SELECT 1 FROM _queue_deleted)
  OR EXISTS (SELECT 1 FROM _queue_ended_parents)
);

-- Triggers send no realtime events, so the reply hands the caller these errands:
-- queues to ring, and status records to touch.
DEFINE fresh_news AS SELECT task FROM _queue_news WHERE due <= $clock LIMIT 50;
DEFINE errands AS
  'ring', json((SELECT json_group_array(queue) FROM _queue_rings)),
  'news', json((SELECT json_group_array(task) FROM ($fresh_news))),
  'behind', $behind OR EXISTS (SELECT 1 FROM _queue_news WHERE due <= $clock LIMIT 1 OFFSET 50);
DEFINE lend_news AS UPDATE _queue_news SET due = $clock + 5 WHERE task IN ($fresh_news);

-- Whether any queue has a task whose time to run, or to expire, has come.
DEFINE overdue AS EXISTS (
  SELECT 1 FROM queue_counts counts WHERE tasks > 0 AND (
    state = 'scheduled' AND $first_due{counts.queue, 'scheduled'} <= $now
    OR $first_expiry{counts.queue} <= $now
  )
);

-- A receipt outlives the longest time for which a client repeats a call.
-- A sweep leaves a receipt too, so it waits until it can take ten minutes' worth.
DEFINE receipt_ttl AS 900;
DEFINE sweep_receipts_at AS $epoch{(SELECT created FROM $1 ORDER BY rowid LIMIT 1)} + $receipt_ttl + 600;
DEFINE old_receipts AS
  SELECT $verb{sweep_receipt}, '$1', id FROM (SELECT id, created FROM $1 ORDER BY rowid LIMIT 1000)
  WHERE created <= $after{-$receipt_ttl};

DEFINE answer AS
  INSERT INTO queue_queries (id, me, engine, created, reply) VALUES (NEW.id, NEW.id, $version, $now, $1);
