-- Queries for those on call.

-- By queue, the leases that have run out and the schedule that is most overdue, each with its age in seconds.
CREATE QUERY overdue () BEGIN
  $answer(json_object(
    'leases', json((
      SELECT json_group_array(json_array(queue, tasks, $clock - $epoch(first))) FROM (
        SELECT queue, count(*) AS tasks, min(expires) AS first FROM queue_locks WHERE expires < $now GROUP BY queue
      )
    )),
    'schedules', json((
      SELECT json_group_array(json_array(queue, name, $clock - first)) FROM (
        SELECT queue, name, min(next_at) AS first FROM _queue_schedules
        WHERE next_at BETWEEN 0 AND $clock AND coalesce($stopped_at, $never) = $never GROUP BY queue
      )
    )),
    'slowest_pace', (SELECT coalesce(5 * max(json_extract(info, '$.pace')), 0) FROM _queue_workers known WHERE $is_alive),
    'all_paused_for', max(0, $paused_until('') - $clock)
  ));
END;

-- Each of `tasks` is [id, the id after which to go on]. For the first of them, as many as give about 100 kB,
-- it replies with [who has spawned it and not succeeded, where to go on if it has more, its dependents and children].
-- Each of those is [id, queue, whether it is unfinished, whether it may have any of its own].
CREATE QUERY dependents (tasks) BEGIN
  $answer('[]');
  CALL add_dependents (call => NEW.id, task => $at('$[0]'), after => $at('$[1]')) FROM $each(:tasks) item;
END;

CREATE VERB add_dependents ON queue_queries (call TEXT, task TEXT, after TEXT) BEGIN
  SELECT RAISE(IGNORE) FROM queue_queries WHERE id = :call AND octet_length(reply) > 100000;

  UPDATE queue_queries SET reply = json_insert(reply, '$[#]', json((
    SELECT json_array(
      (SELECT spawned_by FROM queue_tasks spawned WHERE id = :task AND $state_of(spawned.spawned_by) NOT IN ('succeeded', 'cancelled')),
      iif(count(*) = 1000, max(other), NULL),
      json_group_array(json((
        SELECT json_array(id, queue, state NOT IN $ended, durable = 2 OR state NOT IN $ended AND $has_waiting_children(page.other))
        FROM queue_tasks WHERE id = page.other
      ))) FILTER (WHERE $state_of(page.other) NOT NULL)
    ) FROM (
      SELECT * FROM (SELECT child AS other FROM _queue_edges WHERE parent = :task AND met = 0 AND child > :after ORDER BY child LIMIT 1000)
      UNION SELECT * FROM (SELECT id $children(:task, :after, '~') LIMIT 1000)
      ORDER BY 1 LIMIT 1000
    ) page
  ))) WHERE id = :call;
END;

-- Each of `rows` is [queue, bucket, runs]: see engine/run_times.py.
CREATE MACRO add_run_times (rows) AS
  INSERT INTO _queue_run_times (minute, queue, bucket, runs)
  SELECT unixepoch() / 60, $at('$[0]'), $at('$[1]'), $at('$[2]') FROM json_each(:rows) item WHERE true
  ON CONFLICT DO UPDATE SET runs = runs + excluded.runs;

CREATE MACRO first_minute (minutes) AS (unixepoch() / 60 - :minutes + 1);
CREATE MACRO run_times_by (name, minutes) AS (
  SELECT json_group_array(json_array(name, bucket, runs)) FROM (
    SELECT :name AS name, bucket, total(runs) AS runs FROM _queue_run_times
    WHERE minute BETWEEN $first_minute(:minutes) AND $never AND NEW.queue IN ('', queue) GROUP BY 1, 2
  )
);

CREATE QUERY run_times (minutes) BEGIN
  $answer($run_times_by(queue, :minutes));
END;

CREATE QUERY run_time_history (minutes, step) BEGIN
  $answer($run_times_by(minute - (minute - $first_minute(:minutes)) % :step, :minutes));
END;
