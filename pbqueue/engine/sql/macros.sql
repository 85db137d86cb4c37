-- Fragments that several files use. `$build` and `$version` come from the compiler, and so does
-- `$own`, the collection that a command or a query is on.
--
-- Users may add fields to the collections. So a subquery on a collection qualifies every
-- name that it takes from an outer query: a field called `value` would capture a bare one.

-- Time is the server's, and stands still for the length of a call.
CREATE MACRO clock AS unixepoch('subsec');
CREATE MACRO now AS strftime('%Y-%m-%d %H:%M:%fZ');
CREATE MACRO after (seconds) AS strftime('%Y-%m-%d %H:%M:%fZ', 'now', (:seconds) || ' seconds');
CREATE MACRO date (epoch) AS strftime('%Y-%m-%d %H:%M:%fZ', :epoch, 'unixepoch');
CREATE MACRO epoch (date) AS unixepoch(:date, 'subsec');
CREATE MACRO never AS 1e12;
CREATE MACRO default_ttl AS 604800;

CREATE MACRO ended AS ('succeeded', 'failed', 'cancelled', 'expired');
CREATE MACRO runnable (due) AS iif(:due > $now, 'scheduled', 'ready');
CREATE MACRO runnable_in (queue, due) AS iif(:due > $now, 'scheduled', $ready_in(:queue));
CREATE MACRO queue_of (task) AS (SELECT queue FROM queue_tasks WHERE id = :task);
CREATE MACRO state_of (task) AS (SELECT state FROM queue_tasks WHERE id = :task);

-- The conditions of the partial indexes. A query must repeat one to use its index.
CREATE MACRO parked AS state != 'ready' AND state != 'running';
CREATE MACRO expiring AS expires != '' AND state != 'running';

-- When the first task of a queue in a parked state is due.
CREATE MACRO first_due (queue, state) AS (
  SELECT due FROM queue_tasks WHERE queue = :queue AND state = :state AND $parked ORDER BY due LIMIT 1
);

CREATE MACRO first_expiry (queue) AS (
  SELECT expires FROM queue_tasks WHERE queue = :queue AND $expiring ORDER BY expires LIMIT 1
);

-- A json column has numeric affinity, which would round a bare number stored as text.
CREATE MACRO exact (json) AS iif(:json BETWEEN '-' AND ':', CAST(:json AS BLOB), :json);

-- The items of a JSON list. The offset has SQLite extract each one once, not at every mention.
CREATE MACRO each (list) AS (SELECT key, value FROM json_each(:list) LIMIT -1 OFFSET 0);

-- A part of such an `item`.
CREATE MACRO at (path) AS json_extract(item.value, :path);

-- An id for a task that no client named: most of the call's id, then a number below 4,096.
CREATE MACRO new_id (call, number) AS printf('%.12s%03x', :call, :number);

-- queue_counts has a row for each queue and state, with the id `state || queue`.
-- Running tasks are counted by their locks.
CREATE MACRO count_of (queue, state) AS coalesce((SELECT tasks FROM queue_counts WHERE id = :state || :queue), 0);

-- Follows an INSERT INTO queue_counts.
CREATE MACRO add_to_count AS ON CONFLICT (id) DO UPDATE SET
  tasks = tasks + excluded.tasks, last_place = max(last_place, excluded.last_place);

CREATE MACRO count_new_task (task) AS
  INSERT INTO queue_counts (id, queue, state, tasks, last_place)
  SELECT state || queue, queue, state, 1, line_place FROM queue_tasks WHERE id = :task
  $add_to_count;

-- The place that a task gets as it becomes ready: behind all that were ready before it.
CREATE MACRO back_of_line (queue) AS
  1 + coalesce((SELECT last_place FROM queue_counts WHERE id = 'ready' || :queue), 0);

-- The assignments for a task whose wait for others is over.
CREATE MACRO become_runnable AS
  state = $runnable_in(queue_tasks.queue, due), due = max(due, (SELECT $now)), parked_on = '',
  line_place = $back_of_line(queue_tasks.queue), updated = (SELECT $now);

-- Figures go to the current minute, and to minute 0, which holds the totals.
CREATE MACRO this_minute_and_total AS (SELECT unixepoch() / 60 AS minute UNION ALL SELECT 0);

-- Have the caller wake the queue's workers. See `notifications` in calls.sql.
CREATE MACRO wake (queue) AS INSERT INTO _queue_wakeups (queue) VALUES (:queue) ON CONFLICT DO NOTHING;
