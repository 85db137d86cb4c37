-- Storing tasks that have options of their own.

-- Each of `tasks` holds the arguments of `admit`, and `parents` has all of their parents.
-- If one of those is missing or not kept, nothing is stored, and the reply gives their states.
-- Otherwise it gives, for each task that met its key, the task that holds it.
-- `spawn` holds arguments of `note_spawn`, if a job spawns them.
CREATE COMMAND push_each ON queue_admissions (tasks, parents, in_batch = false, spawn = NULL) BEGIN
  $reply((
    SELECT json_object('holders', json('{}'), 'bad_parents', json_group_object(value, $state_of(parent.value)))
    FROM json_each(:parents) parent
    WHERE (SELECT keep FROM queue_tasks WHERE id = parent.value) IS NOT 1
  ));

  -- In a batch with record changes, a refusal must roll all of them back.
  SELECT iif(:in_batch, RAISE(ABORT, 'bad parent'), RAISE(IGNORE))
  FROM json_each(:parents) parent
  WHERE (SELECT keep FROM queue_tasks WHERE id = parent.value) IS NOT 1;

  CALL admit (task => $new_id(NEW.id, item.key), queue => NEW.queue, call => NEW.id, **item.value)
  FROM $each(:tasks) item;

  CALL note_spawn (call => NEW.id, tasks => json_array_length(:tasks), **spawn)
  FROM (SELECT :spawn AS spawn LIMIT 1) WHERE spawn NOT NULL;
END;

-- Store one task, unless an unfinished one has its key. Every push option is an argument here.
CREATE VERB admit ON queue_admissions (
  task TEXT, queue TEXT, payload TEXT,
  priority NUMBER = 0, keep NUMBER = 0, key TEXT = '', group TEXT = '', owner TEXT = '',
  delay NUMBER = 0, run_at NUMBER = 0, expires NUMBER = NULL, expires_at NUMBER = NULL,
  after TEXT = '[]', meta TEXT = '', version NUMBER = 0,
  tick NUMBER = NULL,  -- the tick of a schedule that makes it
  record TEXT = '',    -- the bound record whose change makes it,
  since TEXT = NULL,   -- and when that was
  bound_record TEXT = '', spawned_by TEXT = '',
  call TEXT = ''       -- the command that wants to hear of a key's holder
) BEGIN
  -- With no worker up, the key may still be held by a task that will never run.
  UPDATE queue_tasks SET unique_key = '' WHERE :key != '' AND id = $key_holder(:queue, :key) AND $expiring AND expires <= $now;

  UPDATE queue_admissions SET reply = json_set(reply, '$.holders.' || :task, $key_holder(:queue, :key))
  WHERE :key != '' AND id = :call AND $key_holder(:queue, :key) NOT NULL;
  SELECT RAISE(IGNORE) WHERE :key != '' AND $key_holder(:queue, :key) NOT NULL;

  $join_group(:task, :queue, :group);

  CALL follow_parents (task => :task, queue => :queue, parents => :after) WHERE :after != '[]';

  INSERT INTO queue_tasks (
    id, queue, task, state, due, waits_for, line_place, priority, keep, expires, scheduled_for,
    unique_key, group_name, parents, owner, bound_record, spawned_by, meta_json, payload_version, created, updated
  )
  SELECT :task, :queue, $exact(:payload),
    CASE WHEN waits_for > 0 THEN 'blocked' WHEN $is_behind_in_group(:task) THEN 'waiting' ELSE $runnable(due) END,
    due, waits_for, $back_of_line(:queue), :priority, :keep,
    coalesce($date(:expires_at), $after(:expires), ''), coalesce($date(:tick), ''),
    :key, :group, iif(:after = '[]', '', :after), :owner, :bound_record, :spawned_by, :meta, :version, coalesce(:since, $now), $now
  FROM (
    SELECT max($date(:run_at), iif(:delay > 0, $after(:delay), coalesce(min(:since, $now), $now))) AS due,
      count(*) AS waits_for
    FROM json_each(:after) parent WHERE $state_of(parent.value) != 'succeeded'
  );
  $count_new_task(:task);

  INSERT INTO queue_status (id, queue, owner, record, state)
  SELECT :task, :queue, :owner, :record, 'pending' WHERE :owner != '';

  $wake(:queue);
END;
