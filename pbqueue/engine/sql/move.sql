-- The one transition: put task NEW.task into NEW.state, and do all that follows from it.
-- An empty NEW.due keeps a living task's time, and gives an ended one its queue's retention.
-- `args` may hold reason, summary, public, result, attempts, stalls, priority, started and drop.

CREATE TRIGGER move BEFORE INSERT ON queue_reports WHEN NEW.op = $verb{move} BEGIN
  UPDATE queue_tasks SET
    state = NEW.state,
    updated = $now,
    due = CASE
      WHEN NEW.due != '' THEN NEW.due
      WHEN NEW.state NOT IN $ended THEN due
      ELSE $after{coalesce(
        (SELECT failed_ttl FROM _queue_settings WHERE queue = queue_tasks.queue), $default_ttl
      )}
    END,
    expires = iif(NEW.state IN $ended OR NEW.args ->> 'started', '', expires),
    priority = coalesce(NEW.args ->> 'priority', priority),
    attempts = coalesce(NEW.args ->> 'attempts', attempts),
    stalls = coalesce(NEW.args ->> 'stalls', stalls),
    result = coalesce(NEW.args ->> 'result', ''),
    failed = iif(NEW.state = 'failed', $now, ''),
    failed_reason = coalesce(NEW.args ->> 'reason', iif(NEW.state = 'succeeded', '', failed_reason)),
    errors = iif(NEW.args ->> 'summary' IS NULL, errors, json_insert(
      CASE WHEN errors = '' THEN '[]'
        WHEN json_array_length(errors) < 10 THEN errors
        ELSE json_remove(errors, '$[0]') END,
      '$[#]', json_array($clock, coalesce(NEW.args ->> 'attempts', attempts + 1), NEW.args ->> 'summary')
    ))
  WHERE id = NEW.task;

  DELETE FROM queue_locks WHERE task = NEW.task;

  INSERT INTO _queue_minutes (minute, queue, succeeded, failed, retried)
  SELECT minute, (SELECT queue FROM queue_tasks WHERE id = NEW.task),
    NEW.state = 'succeeded', NEW.state = 'failed', NEW.state NOT IN $ended
  FROM $this_minute_and_total
  WHERE NEW.state = 'succeeded' OR NEW.args ->> 'summary' NOT NULL
  ON CONFLICT DO UPDATE SET
    succeeded = succeeded + excluded.succeeded,
    failed = failed + excluded.failed,
    retried = retried + excluded.retried;

  -- Ring where a task can run again, or a slot under `max_running` came free.
  INSERT INTO _queue_rings
  SELECT queue FROM queue_tasks WHERE id = NEW.task AND (
    state IN ('ready', 'scheduled') OR group_name != ''
    OR (SELECT max_running FROM _queue_settings WHERE queue = queue_tasks.queue) NOT NULL
  )
  UNION ALL SELECT queue FROM _queue_lines WHERE task = NEW.task
  ON CONFLICT DO NOTHING;

  -- When a group's head ends, the next in line takes its place.
  UPDATE queue_tasks SET state = $runnable{due}, due = max(due, $now), updated = $now
  WHERE NEW.state IN $ended AND state = 'waiting' AND id = (
    SELECT (
      SELECT task FROM _queue_lines
      WHERE queue = mine.queue AND name = mine.name AND task != mine.task
      ORDER BY place LIMIT 1
    )
    FROM _queue_lines mine WHERE task = NEW.task AND NOT EXISTS (
      SELECT 1 FROM _queue_lines WHERE queue = mine.queue AND name = mine.name AND place < mine.place
    )
  );
  DELETE FROM _queue_lines WHERE NEW.state IN $ended AND task = NEW.task;

  -- Children wait out a failure, since the parent may yet be retried.
  INSERT INTO _queue_ended_parents SELECT NEW.task, NEW.state
  WHERE NEW.state IN ('succeeded', 'cancelled', 'expired')
    AND EXISTS (SELECT 1 FROM _queue_edges WHERE parent = NEW.task AND met = 0)
  ON CONFLICT DO NOTHING;

  UPDATE queue_status SET
    state = iif(NEW.state IN $ended, NEW.state, 'pending'),
    progress = CASE WHEN NEW.state = 'succeeded' THEN 1 WHEN NEW.state IN $ended THEN progress ELSE 0 END,
    result = $exact{NEW.args ->> 'result'},
    error = iif(NEW.state = 'failed', coalesce(NEW.args ->> 'public', 'The task failed.'), ''),
    expires = iif(NEW.state IN $ended, $after{$default_ttl}, ''),
    version = version + 1,
    updated = $now
  WHERE id = NEW.task AND (state != 'pending' OR NEW.state IN $ended);

  DELETE FROM queue_tasks WHERE NEW.state = 'succeeded' AND NEW.args ->> 'drop' AND id = NEW.task;

  SELECT RAISE(IGNORE);
END;
