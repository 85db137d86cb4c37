-- Put a task into a state, and do all that follows from it. Successes have succeed.sql.

CREATE VERB move ON queue_reports (
  task TEXT, state TEXT,
  due TEXT = NULL,          -- with none, a living task keeps its time, and an ended one gets its queue's retention
  started NUMBER = 0,       -- its handler has been called, so it no longer expires
  run_started TEXT = NULL, run_by TEXT = '',
  reason TEXT = NULL,
  summary TEXT = NULL,      -- a line for its list of past errors
  error_type TEXT = '',
  public TEXT = NULL,       -- what its owner may know of a failure
  parked_on TEXT = '',      -- what it waits for, as a list of [kind, name, until]
  attempts NUMBER = NULL, stalls NUMBER = NULL, priority NUMBER = NULL
) BEGIN
  UPDATE queue_tasks SET
    state = iif($joins_line(:state, :due), $ready_in(queue_tasks.queue), :state),
    updated = $now,
    due = coalesce(:due, iif(:state IN $ended, $after($failed_ttl(queue_tasks.queue)), due)),
    line_place = CASE
      WHEN $joins_line(:state, :due) THEN $back_of_line(queue_tasks.queue)
      -- Among tenants a place counts only beside the head's, which has moved on meanwhile.
      WHEN :state = 'ready' AND tenant_name != '' THEN coalesce((
        SELECT line_place FROM queue_tasks head WHERE queue = queue_tasks.queue AND state = 'ready'
          AND payload_version = queue_tasks.payload_version AND priority = queue_tasks.priority ORDER BY line_place LIMIT 1
      ), line_place)
      ELSE line_place
    END,
    expires = iif(:state IN $ended OR :started, '', expires),
    run_started = coalesce(:run_started, run_started),
    run_by = iif(:state IN $ended, :run_by, ''),
    run_ended = iif(:state IN $ended, $now, ''),
    parked_on = :parked_on,
    priority = coalesce(:priority, priority),
    attempts = coalesce(:attempts, attempts),
    stalls = coalesce(:stalls, stalls),
    result = '',
    failed = iif(:state = 'failed', $now, ''),
    failed_reason = coalesce(:reason, failed_reason),
    errors = iif(:summary IS NULL, errors, $with_error(json_array(
      $clock, coalesce(:attempts, attempts + 1), :summary, :error_type, :run_by, :run_started
    )))
  WHERE id = :task;

  DELETE FROM queue_locks WHERE task = :task;

  INSERT INTO _queue_minutes (minute, queue, failed, retried)
  SELECT minute, queue, :state = 'failed', :state NOT IN $ended
  FROM (SELECT queue FROM queue_tasks WHERE id = :task LIMIT 1), $this_minute_and_total WHERE :summary NOT NULL
  ON CONFLICT DO UPDATE SET failed = failed + excluded.failed, retried = retried + excluded.retried;

  CALL announce_room (queue => queue, has_work => state IN ('ready', 'scheduled')) FROM queue_tasks WHERE id = :task;

  CALL leave_groups (queue => queue, tasks => json_object(task, '')) FROM _queue_lines WHERE :state IN $ended AND task = :task;
  CALL tell_of_end (task => :task, state => :state) WHERE :state IN $ended;
  CALL update_status (task => :task, state => :state, public => :public, parked_on => :parked_on) WHERE $has_status(:task);
END;

-- Wake the queue if it has work, and whoever waits for a slot that has come free.
CREATE VERB announce_room ON queue_reports (queue TEXT, has_work NUMBER) BEGIN
  INSERT INTO _queue_wakeups (queue)
  SELECT :queue WHERE :has_work OR (SELECT max_running FROM _queue_settings WHERE queue = :queue) NOT NULL
  ON CONFLICT DO NOTHING;

  $wake_members(limit_name = (SELECT name FROM _queue_limits WHERE was_full AND name = $limit_of(:queue)));
END;

-- A task that stalls or is given back comes with no new time, and keeps its place.
CREATE MACRO joins_line (state, due) AS :state = 'ready' AND (state != 'running' OR :due NOT NULL);

-- What follows for other tasks.
CREATE VERB tell_of_end ON queue_reports (task TEXT, state TEXT) BEGIN
  -- Its dependents wait out a failure, since the parent may yet be retried.
  INSERT INTO _queue_follow_ups (queue, task, state)
  SELECT $queue_of(:task), :task, :state
  WHERE :state IN ('succeeded', 'cancelled', 'expired') AND $has_waiting_children(:task) AND $queue_of(:task) NOT NULL
  UNION ALL
  SELECT queue, id, 'cancel_children' FROM queue_tasks WHERE :state = 'cancelled' AND id = :task AND durable = 2
  UNION ALL
  SELECT queue, task, 'joined' FROM _queue_joins joined
  WHERE unlikely(child = :task) AND task BETWEEN '' AND x'ff' AND NOT EXISTS (
    SELECT 1 FROM _queue_joins WHERE task = joined.task AND name = joined.name AND child != :task
  );
  DELETE FROM _queue_joins WHERE child = :task;
END;

-- Workers report it as they register.
CREATE MACRO failed_ttl (queue) AS
  coalesce((SELECT failed_ttl FROM _queue_settings WHERE queue = :queue), $default_ttl);

-- A task's last ten errors, as `PastError` has them.
CREATE MACRO with_error (error) AS json_insert(
  CASE WHEN errors = '' THEN '[]' WHEN json_array_length(errors) < 10 THEN errors ELSE json_remove(errors, '$[0]') END,
  '$[#]', :error
);

-- Expire those of the tasks that the condition picks whose time is up.
CREATE MACRO expire (condition) AS
  CALL move (task => id, state => 'expired', reason => 'It did not start before it expired.')
  FROM queue_tasks WHERE $expiring AND expires <= $now AND :condition;
