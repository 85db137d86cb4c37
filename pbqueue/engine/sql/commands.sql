-- Cancelling, retrying and deleting tasks. Each command passes over the tasks of other queues,
-- unless its queue is ''.

CREATE MACRO state_here (task) AS (SELECT state FROM queue_tasks WHERE id = :task AND NEW.queue IN ('', queue));

-- A running task is asked to stop. Replies with how many had not ended, or had failed with children that had not.
CREATE COMMAND cancel (ids) BEGIN
  $reply((SELECT count(*) $cancellable(:ids)));
  CALL cancel_task (task => value) $cancellable(:ids);

  -- The command's own event tells the queue's workers.
  DELETE FROM _queue_wakeups WHERE queue = $renew_now;
END;

CREATE MACRO cancellable (ids) AS FROM json_each(:ids) item WHERE iif($state_here(item.value) = 'failed', EXISTS (
  SELECT 1 FROM (
    SELECT state FROM queue_tasks WHERE spawned_by = item.value AND spawned_by != '' ORDER BY spawned_by DESC, id DESC LIMIT 10000
  ) WHERE state NOT IN $ended
), $state_here(item.value) NOT IN $ended);

CREATE VERB cancel_task ON queue_commands (task TEXT, reason TEXT = NULL) BEGIN
  UPDATE queue_locks SET cancel = true WHERE task = :task;
  INSERT INTO _queue_wakeups (queue) SELECT $renew_now WHERE changes() > 0 ON CONFLICT DO NOTHING;

  INSERT INTO _queue_follow_ups (queue, task, state)
  SELECT queue, id, 'cancel_children' FROM queue_tasks WHERE id = :task AND state IN ('running', 'failed') AND durable = 2;

  CALL move (
    task => id, state => 'cancelled',
    reason => coalesce(:reason, 'It was cancelled ' || iif(durable, 'as it waited.', 'before it started.'))
  ) FROM queue_tasks WHERE id = :task AND state NOT IN ('running', 'failed');
END;

-- No queue has this name. Waking it has all workers renew their leases, and so hear of cancels.
CREATE MACRO renew_now AS char(92);

-- Give ended tasks a fresh start. `delays` maps their ids to seconds. Replies with how many got one.
CREATE COMMAND retry (delays, states) BEGIN
  $reply(0);

  CALL restart (call => NEW.id, task => key, due => $after(value))
  FROM json_each(:delays) item WHERE (
    SELECT state IN (SELECT value FROM json_each(:states)) OR $cancelled_by_parent
    FROM queue_tasks WHERE id = item.key AND NEW.queue IN ('', queue)
  );
END;

CREATE MACRO cancelled_by_parent AS
  state = 'cancelled' AND (failed_reason GLOB 'Its parent *' OR failed_reason GLOB 'The task that spawned it *');

-- Bring forward the next attempts of tasks that are in a backoff. Replies with how many were.
CREATE COMMAND retry_now (delays) BEGIN
  $reply(0);
  CALL shorten_backoff (call => NEW.id, task => key, queue => NEW.queue, due => $after(value)) FROM json_each(:delays);
END;

CREATE VERB shorten_backoff ON queue_commands (call TEXT, task TEXT, queue TEXT, due TEXT) BEGIN
  UPDATE queue_tasks SET due = min(due, :due) WHERE id = :task AND +queue = :queue AND +$retrying;
  UPDATE queue_commands SET reply = reply + changes() WHERE id = :call;
END;

CREATE VERB restart ON queue_commands (task TEXT, due TEXT, call TEXT = '') BEGIN
  CALL restart_task (
    call => :call, task => id, due => :due, queue => queue, key => $own_key, group => group_name, has_run => durable = 2,
    parents => iif(state = 'cancelled' AND parents != '' AND waits_for + (failed_reason GLOB 'Its parent *'), parents, '[]')
  ) FROM queue_tasks WHERE id = :task;
END;

-- A newer task may hold the key by now.
CREATE VERB restart_task ON queue_commands (
  call TEXT, task TEXT, due TEXT, queue TEXT, key TEXT, group TEXT, has_run NUMBER, parents TEXT
) BEGIN
  $free_expired_key(:queue, :key);
  SELECT RAISE(IGNORE) WHERE :key != '' AND $any_holder(:queue, :key) != :task;
  UPDATE queue_tasks SET unique_key = :key WHERE :key != '' AND id = :task;

  $join_group(:task, :queue, :group);

  CALL follow_parents_again (task => :task, parents => :parents);

  CALL move (
    task => :task, due => :due, attempts => 0, stalls => 0, reason => '',
    state => CASE WHEN :has_run OR $awaited_parents(:task) THEN 'blocked' WHEN $is_behind_in_group(:task) THEN 'waiting' ELSE $runnable(:due) END,
    parked_on => iif(:has_run AND NOT $awaited_parents(:task), $retrying_children, '')
  );

  -- Its joins look again.
  CALL drop_step (task => task, queue => :queue, name => name)
  FROM _queue_steps WHERE :has_run AND task = :task AND kind = 'failed_join' ORDER BY name;
  INSERT INTO _queue_follow_ups (queue, task, state) SELECT :queue, :task, 'retry_children' WHERE :has_run;

  INSERT INTO _queue_follow_ups (queue, task, state)
  SELECT :queue, :task, 'restarted' WHERE EXISTS (SELECT 1 FROM _queue_edges WHERE parent = :task AND met = 2);

  UPDATE queue_commands SET reply = reply + 1 WHERE id = :call;
END;

-- Delete those of the tasks that are still in the given state, or with null in any. Replies with their number.
CREATE COMMAND purge (ids, state) BEGIN
  $reply((SELECT count(*) $purged(:ids, :state)));
  CALL remove (task => value) $purged(:ids, :state);
END;

CREATE MACRO purged (ids, state) AS FROM json_each(:ids) item WHERE (
  SELECT state != 'running' AND coalesce(state = (SELECT :state), true) FROM queue_tasks WHERE id = item.value AND NEW.queue IN ('', queue)
);

-- One at a time, since `id IN (...)` scans a table whose statistics say that it is tiny.
CREATE VERB remove ON queue_commands (task TEXT) BEGIN
  DELETE FROM queue_tasks WHERE id = :task;
END;
