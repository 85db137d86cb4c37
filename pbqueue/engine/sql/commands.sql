-- Cancelling, retrying and deleting tasks. Each command passes over the tasks of other queues,
-- unless its queue is ''.

CREATE MACRO state_here (task) AS (SELECT state FROM queue_tasks WHERE id = :task AND NEW.queue IN ('', queue));

-- A running task is asked to stop. Replies with how many had not ended.
CREATE COMMAND cancel (ids) BEGIN
  $reply((SELECT count(*) FROM json_each(:ids) item WHERE $state_here(item.value) NOT IN $ended));

  UPDATE queue_locks SET cancel = true WHERE task IN (SELECT value FROM json_each(:ids)) AND NEW.queue IN ('', queue);

  CALL move (task => value, state => 'cancelled', reason => 'It was cancelled before it started.')
  FROM json_each(:ids) item WHERE $state_here(item.value) IN ('ready', 'scheduled', 'waiting', 'blocked');
END;

-- Give failed tasks a fresh start. `delays` maps their ids to seconds. Replies with how many got one.
CREATE COMMAND retry (delays) BEGIN
  $reply(0);

  CALL restart (
    call => NEW.id, task => key, due => $after(value),
    queue => $queue_of(item.key),
    key => (SELECT unique_key FROM queue_tasks WHERE id = item.key),
    group => (SELECT group_name FROM queue_tasks WHERE id = item.key)
  ) FROM json_each(:delays) item WHERE $state_here(item.key) = 'failed';
END;

-- A newer task may hold the key by now.
CREATE VERB restart ON queue_commands (call TEXT, task TEXT, due TEXT, queue TEXT, key TEXT, group TEXT) BEGIN
  $expire(:key != '' AND id = $key_holder(:queue, :key));
  SELECT RAISE(IGNORE) WHERE :key != '' AND $key_holder(:queue, :key) NOT NULL;

  $join_group(:task, :queue, :group);

  CALL move (
    task => :task, state => iif($is_behind_in_group(:task), 'waiting', $runnable(:due)), due => :due,
    attempts => 0, stalls => 0, reason => ''
  );

  UPDATE queue_commands SET reply = reply + 1 WHERE id = :call;
END;

-- Delete those of the tasks that are still in the given state. Replies with their number.
CREATE COMMAND purge (ids, state) BEGIN
  $reply((SELECT count(*) FROM json_each(:ids) item WHERE $state_here(item.value) = (SELECT nullif(:state, 'running'))));

  CALL remove (task => value)
  FROM json_each(:ids) item WHERE $state_here(item.value) = (SELECT nullif(:state, 'running'));
END;

-- One at a time, since `id IN (...)` scans a table whose statistics say that it is tiny.
CREATE VERB remove ON queue_commands (task TEXT) BEGIN
  DELETE FROM queue_tasks WHERE id = :task;
END;
