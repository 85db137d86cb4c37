-- Successes that an acknowledgement cannot store: those with a result, a group or an owner, and those
-- that someone waits to see stored. Each statement takes all of one claim's at once.

-- `results` maps each task to its result, or to ''. `wait` is how long the tasks are kept, unless they `drop`.
CREATE VERB settle_successes ON queue_reports (
  call TEXT, claim TEXT, results TEXT, wait NUMBER = 0, attempts NUMBER = NULL, drop NUMBER = 0
) BEGIN
  CALL refuse (call => :call, claim => :claim, task => key) FROM json_each(:results) item WHERE NOT $holds(:claim, item.key);

  CALL succeed (claim => :claim, results => results, wait => :wait, attempts => :attempts, drop => :drop, queue => (
    SELECT $queue_of(item.key) FROM json_each(held.results) item
  )) FROM (
    SELECT iif(
      (SELECT reply FROM queue_reports WHERE id = :call) = '[]', :results,
      (SELECT json_group_object(key, value) FROM json_each(:results) item WHERE $holds(:claim, item.key))
    ) AS results LIMIT 1
  ) held WHERE results != '{}';
END;

CREATE MACRO has_status (task) AS EXISTS (SELECT 1 FROM queue_status WHERE id = :task);

CREATE VERB succeed ON queue_reports (claim TEXT, queue TEXT, results TEXT, wait NUMBER, attempts NUMBER, drop NUMBER) BEGIN
  CALL leave_groups (queue => :queue, tasks => :results) WHERE $has_groups(:queue);

  INSERT INTO queue_tasks (id, result) SELECT key, value FROM json_each(:results) item WHERE NOT :drop OR $has_status(item.key)
  ON CONFLICT (id) DO UPDATE SET
    state = 'succeeded', result = excluded.result, attempts = coalesce(:attempts, attempts),
    expires = '', failed = '', failed_reason = '', parked_on = '', updated = (SELECT $now), run_ended = (SELECT $now),
    (run_started, run_by, due) = (
      SELECT created, worker_id, iif(cancel = $and_delete, $now, (SELECT $after(:wait))) FROM queue_locks WHERE task = excluded.id
    );

  INSERT INTO queue_counts (id, queue, state, tasks) SELECT 'succeeded' || :queue, :queue, 'succeeded', changes() WHERE changes() > 0
  $add_to_count;

  UPDATE _queue_exchange SET acknowledging = iif(:drop, true, $keeping);
  DELETE FROM queue_locks WHERE claim = :claim AND task IN (SELECT key FROM json_each(:results));
  $count_successes(:queue);
  UPDATE _queue_exchange SET acknowledging = false;

  CALL tell_of_success (task => key, result => nullif(value, ''), drop => :drop) FROM json_each(:results) item
  WHERE $has_status(item.key) OR NOT :drop AND (
    $has_waiting_children(item.key)
    OR EXISTS (SELECT 1 FROM _queue_joins WHERE child = item.key)
    OR EXISTS (SELECT 1 FROM _queue_keys WHERE task = item.key)
  );

  CALL announce_room (queue => :queue, has_work => false);
END;

-- For a task that others wait for or watch.
CREATE VERB tell_of_success ON queue_reports (task TEXT, result TEXT, drop NUMBER) BEGIN
  UPDATE _queue_keys SET until = $clock + unique_for WHERE task = :task;

  CALL tell_of_end (task => :task, state => 'succeeded');
  CALL update_status (task => :task, state => 'succeeded', result => :result);

  -- An owner may still be reading its output.
  DELETE FROM queue_tasks
  WHERE :drop AND id = :task AND NOT EXISTS (SELECT 1 FROM queue_output WHERE task = :task AND position = 0 AND owner != '');
END;
