-- Commands that store tasks with options of their own.

-- `args` lists [id, payload, options]. The reply names the parents that do not exist or are
-- not kept, in which case nothing is stored; or else the tasks that hold the repeated keys.
CREATE TRIGGER push_each BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{push} BEGIN
  UPDATE queue_commands SET reply = (
    SELECT json_object('bad_parents', json_group_object(parent.value, $state_of{parent.value}))
    FROM json_each(NEW.args -> 'tasks') task, json_each(task.value, '$[2].after') parent
    WHERE (SELECT keep FROM queue_tasks WHERE id = parent.value) IS NOT 1
  ) WHERE id = NEW.id;

  -- In a batch with record changes, a refusal must roll all of them back.
  SELECT iif(NEW.args ->> 'strict', RAISE(ABORT, 'bad parent'), RAISE(IGNORE))
  FROM queue_commands WHERE id = NEW.id AND reply -> 'bad_parents' != '{}';

  INSERT INTO queue_commands (op, task, queue, payload, args)
  SELECT $verb{admit}, value ->> 0, NEW.queue, value ->> 1, value -> 2 FROM json_each(NEW.args, '$.tasks');

  UPDATE queue_commands SET reply = (
    SELECT json_object('holders', json_group_object(asked.id, $key_holder{asked.key}))
    FROM (
      SELECT value ->> 0 AS id, value ->> '$[2].key' AS key FROM json_each(NEW.args, '$.tasks')
    ) asked
    WHERE $state_of{asked.id} IS NULL
  ) WHERE id = NEW.id;

  SELECT RAISE(IGNORE);
END;

-- Copy `payload` into every queue of a topic. Replies with the id of each new task, by queue.
CREATE TRIGGER publish BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{publish} BEGIN
  INSERT INTO queue_commands (op, task, queue, payload, args)
  SELECT $verb{admit}, $new_id{row_number() OVER (ORDER BY queue)}, queue, NEW.payload,
    json_set(NEW.args -> 'options', '$.keep', keep OR NEW.args ->> '$.options.keep')
  FROM _queue_subscriptions WHERE topic = NEW.args ->> 'topic';

  UPDATE queue_commands SET reply = (
    SELECT json_group_object(queue, id) FROM (
      SELECT queue, $new_id{row_number() OVER (ORDER BY queue)} AS id
      FROM _queue_subscriptions WHERE topic = NEW.args ->> 'topic'
    ) copy
    WHERE $state_of{copy.id} NOT NULL
  ) WHERE id = NEW.id;

  SELECT RAISE(IGNORE);
END;

-- A schedule's tick is a compare-and-set: of all the workers that try, one makes the task.
CREATE TRIGGER tick BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{tick} BEGIN
  UPDATE _queue_schedules SET next_at = NEW.args ->> 'next_at'
  WHERE queue = NEW.queue AND name = NEW.args ->> 'name' AND next_at = NEW.args ->> 'was';
  SELECT RAISE(IGNORE) WHERE changes() = 0;

  INSERT INTO queue_commands (op, task, queue, payload, args)
  SELECT $verb{admit}, NEW.id, queue, payload, json_set(options, '$.tick', NEW.args ->> 'tick')
  FROM _queue_schedules WHERE queue = NEW.queue AND name = NEW.args ->> 'name';

  SELECT RAISE(IGNORE);
END;

-- Store one task, unless an unfinished one has its key. `args` holds its options, and
-- for a change to a bound record, `since` when it has waited.
CREATE TRIGGER admit BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{admit} BEGIN
  -- With no worker up, the key may still be held by a task that will never run.
  $expire{NEW.args ->> 'key' NOT NULL AND id = $key_holder{NEW.args ->> 'key'}};
  SELECT RAISE(IGNORE) WHERE NEW.args ->> 'key' NOT NULL AND $key_holder{NEW.args ->> 'key'} NOT NULL;

  INSERT INTO queue_commands (op, task, queue, args)
  SELECT $verb{line_up}, NEW.task, NEW.queue, NEW.args ->> 'group' WHERE NEW.args ->> 'group' NOT NULL;

  INSERT INTO _queue_edges
  SELECT value, $state_of{parent.value} = 'succeeded', NEW.task FROM json_each(NEW.args, '$.after') parent;

  INSERT INTO _queue_ended_parents
  SELECT value, $state_of{parent.value} FROM json_each(NEW.args, '$.after') parent
  WHERE $state_of{parent.value} IN ('cancelled', 'expired')
  ON CONFLICT DO NOTHING;

  INSERT INTO queue_tasks (
    id, queue, task, state, due, waits_for, priority, keep, expires, scheduled_for,
    unique_key, group_name, parents, owner, created, updated
  )
  SELECT NEW.task, NEW.queue, $exact{NEW.payload},
    CASE
      WHEN waits_for > 0 THEN 'blocked'
      WHEN (SELECT place FROM _queue_lines WHERE task = NEW.task) > 1 THEN 'waiting'
      ELSE $runnable{due}
    END,
    due, waits_for,
    coalesce(NEW.args ->> 'priority', 0),
    coalesce(NEW.args ->> 'keep', false),
    coalesce($date{NEW.args ->> 'expires_at'}, $after{NEW.args ->> 'expires'}, ''),
    coalesce($date{NEW.args ->> 'tick'}, ''),
    coalesce(NEW.args ->> 'key', ''),
    coalesce(NEW.args ->> 'group', ''),
    coalesce(NEW.args ->> 'after', ''),
    coalesce(NEW.args ->> 'owner', ''),
    coalesce(NEW.args ->> 'since', $now), $now
  FROM (
    SELECT max(coalesce(min(NEW.args ->> 'since', $now), $now), coalesce($date{NEW.args ->> 'run_at'}, $after{NEW.args ->> 'delay'}, '')) AS due,
      count(*) AS waits_for
    FROM json_each(NEW.args, '$.after') parent WHERE $state_of{parent.value} != 'succeeded'
  );

  INSERT INTO queue_counts (id, queue, state, tasks)
  SELECT state || queue, queue, state, 1 FROM queue_tasks WHERE id = NEW.task
  $add_to_count;

  INSERT INTO queue_status (id, queue, owner, record, state)
  SELECT NEW.task, NEW.queue, NEW.args ->> 'owner', coalesce(NEW.args ->> 'record', ''), 'pending'
  WHERE NEW.args ->> 'owner' != '';

  INSERT INTO _queue_rings VALUES (NEW.queue) ON CONFLICT DO NOTHING;
  SELECT RAISE(IGNORE);
END;

-- Put a task at the back of the group that `args` names. Only an empty group gives place 1.
CREATE TRIGGER line_up BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{line_up} BEGIN
  INSERT INTO _queue_lines VALUES (NEW.queue, NEW.args, 1 + coalesce((
    SELECT max(place) FROM _queue_lines WHERE queue = NEW.queue AND name = NEW.args
  ), 0), NEW.task);
  SELECT RAISE(IGNORE);
END;
