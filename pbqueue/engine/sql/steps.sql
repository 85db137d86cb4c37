-- Durable steps: the checkpoints of a task, and the waits for which it parks.
--
-- A task's `durable` is 0 until it has any. Then it is 1 while it has only a few small steps, which are
-- deleted with its row, and 2 if it has more, or signals, children or output, which upkeep deletes.

-- The hot call of workflows. It leaves no receipt, since a repeat stores the same again.
-- Each of `steps` is [task, claim, name, kind, value, started, ended, until]. One that has not ended is a wait.
-- `durable` has the new value for each task whose row must change.
CREATE CALL checkpoint ON queue_checkpoints (steps, durable) BEGIN
  REPLACE INTO _queue_steps (task, name, kind, value, started, ended, until)
  SELECT iif($holds($at('$[1]'), $at('$[0]')), $at('$[0]'), RAISE(ABORT, 'the lease is lost')),
    $at('$[2]'), $at('$[3]'), $at('$[4]'), $at('$[5]'), $at('$[6]'), $at('$[7]')
  FROM $each(:steps) item;

  CALL note_progress (task => key, durable => value) FROM json_each(:durable);
END;

CREATE VERB note_progress ON queue_checkpoints (task TEXT, durable NUMBER) BEGIN
  UPDATE queue_tasks SET durable = max(durable, :durable), attempts = 0, stalls = 0 WHERE id = :task;
END;

CREATE MACRO fence (claim, task) AS SELECT RAISE(ABORT, 'the lease is lost') WHERE NOT $holds(:claim, :task);
CREATE MACRO the_step (task, name) AS task = :task AND name = :name;
CREATE MACRO mark_durable (task) AS UPDATE queue_tasks SET durable = 2 WHERE id = :task AND durable < 2;

-- A page of a task's steps by name, each as `Checkpoint` has it, whether more follow, and whether it has output.
-- The values of the kind 'result' are read by `results`.
CREATE QUERY steps ON queue_lookups (task, after) BEGIN
  $page_of_steps(:task, :after, true);
END;

-- The same with no values, for those who only look.
CREATE QUERY step_times (task, after) BEGIN
  $page_of_steps(:task, :after, false);
END;

CREATE MACRO page_of_steps (task, after, with_values) AS
  $answer((
    SELECT json_array(json_group_array(json_array(name, kind, iif(kind = 'result' OR NOT :with_values, NULL, (
      SELECT value FROM _queue_steps WHERE $the_step(:task, page.name)
    )), started, ended, until, number)), max(name) < (SELECT max(name) FROM _queue_steps WHERE task = :task),
    (SELECT 1 FROM queue_output WHERE task = :task ORDER BY position))
    FROM (
      SELECT *, total(size) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before FROM (
        SELECT name, kind, started, ended, until, rowid AS number,
          iif(kind = 'result', 0, octet_length(value)) * :with_values AS size
        FROM _queue_steps WHERE task = :task AND name > :after ORDER BY name LIMIT 2500
      )
    ) page WHERE before < $reply_bytes
  ));

-- End a wait. A task that is about to park is told by its lock, and `settle` then makes it ready.
CREATE VERB unpark ON queue_admissions (task TEXT) BEGIN
  UPDATE queue_locks SET woken = true WHERE task = :task;

  -- One that has waited for its key may still have to wait for its group or its time.
  UPDATE queue_tasks SET
    state = iif($is_first_in_group(:task), $runnable_in(queue_tasks.queue, iif(parked_on = $waiting_for_key, due, '')), 'waiting'),
    due = iif(parked_on = $waiting_for_key, max(due, $now), $now),
    line_place = $back_of_line(queue_tasks.queue), parked_on = '', updated = $now
  WHERE id = :task AND state != 'waiting' AND parked_on NOT IN ('', $retrying_children);

  INSERT INTO _queue_wakeups (queue) SELECT queue FROM queue_tasks WHERE changes() > 0 AND id = :task ON CONFLICT DO NOTHING;
END;

-- Drop a step of an ended task, with all that were begun or stored after it. Replies with whether there was one.
CREATE COMMAND rewind (task, name) BEGIN
  $reply(false);
  CALL rewind_from (call => NEW.id, task => task, queue => NEW.queue, number => rowid, started => started)
  FROM _queue_steps WHERE $the_step(:task, :name) AND $state_here(:task) IN $ended;
END;

CREATE VERB rewind_from ON queue_commands (call TEXT, task TEXT, queue TEXT, number NUMBER, started NUMBER) BEGIN
  CALL drop_step (task => task, queue => :queue, name => name)
  FROM _queue_steps WHERE task = :task AND (+rowid >= :number OR started >= :started) AND kind != 'result' ORDER BY name;

  UPDATE queue_commands SET reply = true WHERE id = :call;
END;

CREATE VERB drop_step ON queue_commands (task TEXT, queue TEXT, name TEXT) BEGIN
  INSERT INTO _queue_follow_ups (queue, task, state, after, until)
  SELECT :queue, :task, 'drop_children', json_extract(chunk.value, '$[0]'), json_extract(chunk.value, '$[0]') || 'z'
  FROM json_each((SELECT value FROM _queue_steps WHERE $the_step(:task, :name) AND kind = 'spawn')) chunk;

  DELETE FROM _queue_steps WHERE $the_step(:task, :name);
END;

-- One bounded step of deleting what a deleted task has left.
CREATE VERB delete_run ON queue_commands (queue TEXT, task TEXT, most NUMBER) BEGIN
  UPDATE queue_status SET output_deleted = true
  WHERE id = :task AND (SELECT 1 FROM queue_output WHERE task = :task ORDER BY position);

  CALL delete_run_row (step => rowid) FROM _queue_steps WHERE task = :task ORDER BY name LIMIT :most;
  CALL delete_run_row (signal => id) FROM _queue_signals WHERE task = :task ORDER BY name LIMIT :most;
  CALL delete_run_row (output => id) FROM queue_output WHERE task = :task ORDER BY position LIMIT :most;

  INSERT INTO _queue_follow_ups (queue, task, state) SELECT :queue, :task, 'delete_run' WHERE coalesce(
    (SELECT 1 FROM _queue_steps WHERE task = :task ORDER BY name),
    (SELECT 1 FROM _queue_signals WHERE task = :task ORDER BY name),
    (SELECT 1 FROM queue_output WHERE task = :task ORDER BY position)
  );
END;

CREATE VERB delete_run_row ON queue_commands (step NUMBER = 0, signal NUMBER = 0, output TEXT = '') BEGIN
  DELETE FROM _queue_steps WHERE rowid = :step;
  DELETE FROM _queue_signals WHERE id = :signal;
  DELETE FROM queue_output WHERE id = :output;
END;
