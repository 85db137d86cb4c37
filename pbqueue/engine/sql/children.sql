-- Children: the tasks that a job spawns, and waiting for tasks to end.

-- The queues, groups and keys of a task and of those that have spawned it.
CREATE MACRO lineage (task) AS (
  WITH RECURSIVE line (id) AS (
    SELECT :task
    UNION ALL
    SELECT (SELECT spawned_by FROM queue_tasks WHERE id = line.id) FROM line WHERE id != '' LIMIT 1000
  )
  SELECT id FROM line WHERE id != ''
);

-- Whether a child with one of these groups, keys or parents would wait for the task, which may wait for the child.
CREATE QUERY would_deadlock (task, groups, keys, after) BEGIN
  $answer(EXISTS (
    SELECT 1 FROM $lineage(:task) line WHERE line.id IN (SELECT value FROM json_each(:after)) OR (
      SELECT group_name IN (SELECT value FROM json_each(:groups)) OR $own_key IN (SELECT value FROM json_each(:keys))
      FROM queue_tasks WHERE id = line.id AND queue = NEW.queue AND state NOT IN $ended
    )
  ));
END;

-- The end of a `push_each` that spawns. The step lists its calls, each as [the start of its ids,
-- how many, the holders of their keys]. `number` is this call's place among them.
CREATE VERB note_spawn ON queue_admissions (
  call TEXT, tasks NUMBER, task TEXT, claim TEXT, step TEXT, number NUMBER, started NUMBER, is_last NUMBER
) BEGIN
  $fence(:claim, :task);
  SELECT RAISE(ABORT, 'the task is cancelled, or these were spawned before')
  WHERE (SELECT cancel FROM queue_locks WHERE task = :task) OR json_array_length($spawned(:task, :step)) != :number;

  REPLACE INTO _queue_steps (task, name, kind, started, ended, value)
  SELECT :task, :step, 'spawn', :started, iif(:is_last, $clock, NULL), json_insert(
    $spawned(:task, :step), '$[#]', json_array(substr(:call, 1, 12), :tasks, json_extract(reply, '$.holders'))
  ) FROM queue_admissions WHERE id = :call;

  UPDATE queue_tasks SET durable = 2, attempts = 0, stalls = 0 WHERE id = :task AND durable - attempts - stalls != 2;
END;

CREATE MACRO spawned (task, step) AS
  coalesce((SELECT value FROM _queue_steps WHERE $the_step(:task, :step) AND kind = 'spawn'), '[]');

-- Have the join `name` wait for those of the tasks that have not ended. Replies with whether there are any.
-- `move` makes a follow-up when the last of them ends.
CREATE QUERY join ON queue_lookups (task, claim, name, ids) BEGIN
  $fence(:claim, :task);
  $mark_durable(:task);

  CALL join_one (task => :task, queue => $queue_of(:task), name => :name, child => value) FROM json_each(:ids);

  $answer(EXISTS (
    SELECT 1 FROM json_each(:ids) item WHERE (SELECT keep AND state NOT IN $ended FROM queue_tasks WHERE id = item.value)
  ));
END;

-- Only a task's own children last as long as it does, so it takes a copy of any other's result.
CREATE VERB join_one ON queue_lookups (task TEXT, queue TEXT, name TEXT, child TEXT) BEGIN
  INSERT INTO _queue_joins (task, name, child, queue)
  SELECT :task, :name, id, :queue FROM queue_tasks WHERE id = :child AND keep AND state NOT IN $ended
  ON CONFLICT DO NOTHING;

  INSERT INTO _queue_steps (task, name, kind, started, value)
  SELECT :task, $result_name(id), 'result', $clock, result FROM queue_tasks
  WHERE id = :child AND state = 'succeeded' AND spawned_by != :task
  ON CONFLICT DO NOTHING;
END;

-- No step's own name has a backslash.
CREATE MACRO result_name (child) AS char(92) || :child;
CREATE MACRO result_copy (task, child) AS FROM _queue_steps WHERE $the_step(:task, $result_name(:child));

-- [state, result or reason] for the first of the tasks, as many as fit into a megabyte. A missing one has no state.
CREATE QUERY results ON queue_lookups (task, ids) BEGIN
  $answer((
    SELECT json_group_array(json(coalesce(
      (SELECT json_array('succeeded', value) $result_copy(:task, page.child)),
      (
        SELECT json_array(
          iif(keep OR state IN $ended, state, 'not kept'), iif(state = 'succeeded', result, substr(failed_reason, 1, 1000))
        )
        FROM queue_tasks WHERE id = page.child
      ),
      '[null, ""]'
    )))
    FROM (
      SELECT child, total(size) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before FROM (
        SELECT item.value AS child, coalesce(
          (SELECT octet_length(result) FROM queue_tasks WHERE id = item.value),
          (SELECT octet_length(value) $result_copy(:task, item.value))
        ) AS size FROM json_each(:ids) item LIMIT 1000
      )
    ) page WHERE before < $reply_bytes
  ));
END;

CREATE MACRO children (task, after, until) AS
  FROM queue_tasks WHERE spawned_by = :task AND spawned_by != '' AND id > :after AND id < :until ORDER BY spawned_by, id;

-- A page of a task's children, each as [id, queue, state].
CREATE QUERY children (task, after) BEGIN
  $answer((
    SELECT json_group_array(json_array(id, queue, state))
    FROM (SELECT id, queue, state $children(:task, :after, '~') LIMIT 2500)
  ));
END;

-- Counts of a longer page of them, each as [queue, state, how many, the first id, the last id].
CREATE QUERY count_children (task, after) BEGIN
  $answer((
    SELECT json_group_array(json_array(queue, state, tasks, first_id, last_id)) FROM (
      SELECT queue, state, count(*) AS tasks, min(id) AS first_id, max(id) AS last_id
      FROM (SELECT id, queue, state $children(:task, :after, '~') LIMIT 10000) GROUP BY queue, state
    )
  ));
END;

-- A task that is retried has this wait until its children have been started again.
CREATE MACRO retrying_children AS '[' || '["retry", "", null]]';

-- One bounded step of doing to a task's children what has happened to it:
--   cancel_children   it is cancelled
--   retry_children    it is retried, and goes on once all have been seen to
--   release_children  it has succeeded and was deleted. Those that have not ended go on
--   drop_children     it was deleted, or the step that spawned them was dropped
CREATE VERB visit_children ON queue_commands (queue TEXT, task TEXT, action TEXT, after TEXT, until TEXT, most NUMBER) BEGIN
  -- Of a cancel and a retry that overlap, the later wins.
  SELECT RAISE(IGNORE) FROM queue_tasks WHERE id = :task AND CASE :action
    WHEN 'retry_children' THEN parked_on != $retrying_children
    WHEN 'cancel_children' THEN state NOT IN ('cancelled', 'running', 'failed')
  END;

  INSERT INTO _queue_follow_ups (queue, task, state, after, until)
  SELECT :queue, :task, :action, id, :until $children(:task, :after, :until) LIMIT 1 OFFSET :most - 1;

  CALL move (task => id, state => iif($is_first_in_group(:task), $runnable(due), 'waiting'))
  FROM queue_tasks WHERE changes() = 0 AND :action = 'retry_children' AND id = :task;

  CALL visit_child (task => id, state => state, action => :action) $children(:task, :after, :until) LIMIT :most;
END;

-- As a lock's `cancel`, it also has the task swept once its handler has stopped.
CREATE MACRO and_delete AS 2;

CREATE VERB visit_child ON queue_commands (task TEXT, state TEXT, action TEXT) BEGIN
  CALL cancel_task (task => :task, reason => 'The task that spawned it was cancelled or deleted.')
  WHERE :action IN ('cancel_children', 'drop_children') AND :state NOT IN $ended;

  CALL restart (task => :task, due => $now)
  WHERE :action = 'retry_children' AND :state IN ('failed', 'cancelled', 'expired');

  UPDATE queue_locks SET cancel = false WHERE :action = 'retry_children' AND task = :task;
  SELECT RAISE(IGNORE) WHERE :action IN ('cancel_children', 'retry_children');

  UPDATE queue_locks SET cancel = $and_delete WHERE :action = 'drop_children' AND task = :task;

  -- A failure keeps its reason for as long as any other does.
  UPDATE queue_tasks SET spawned_by = '', due = iif(state IN ('succeeded', 'cancelled', 'expired'), $now, due) WHERE id = :task;
  CALL sweep_task (task => :task) WHERE $state_of(:task) IN $ended;
END;
