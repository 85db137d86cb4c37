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
  after TEXT = '[]', meta TEXT = '', version NUMBER = 0, tenant TEXT = '', cost NUMBER = 0,
  debounce NUMBER = 0, max_wait NUMBER = NULL, unique_for NUMBER = 0,
  tick NUMBER = NULL,  -- the tick of a schedule that makes it
  record TEXT = '',    -- the bound record whose change makes it,
  since TEXT = NULL,   -- and when that was
  bound_record TEXT = '', spawned_by TEXT = '',
  call TEXT = ''       -- the command that wants to hear of a key's holder
) BEGIN
  $free_expired_key(:queue, :key);

  CALL debounce (
    holder => $key_holder(:queue, :key), queue => :queue, key => :key, seconds => :debounce, max_wait => :max_wait,
    payload => :payload, meta => :meta, version => :version, cost => :cost, keep => :keep,
    expires => $expiry(:expires, :expires_at), bound_record => :bound_record
  ) WHERE :debounce;

  CALL meet_key (task => :task, queue => :queue, key => :key, debounces => :debounce, unique_for => :unique_for, call => :call)
  WHERE :key != '';
  SELECT RAISE(IGNORE) FROM _queue_admission WHERE :key != '' AND holder NOT NULL;

  $join_group(:task, :queue, :group);
  $use_tenants(:queue, :tenant != '');

  CALL follow_parents (task => :task, queue => :queue, parents => :after) WHERE :after != '[]';

  INSERT INTO queue_tasks (
    id, queue, task, state, parked_on, due, waits_for, line_place, priority, keep, expires, scheduled_for, unique_key,
    group_name, parents, owner, bound_record, spawned_by, meta_json, payload_version, tenant_name, rate_cost, created, updated
  )
  SELECT :task, :queue, $exact(:payload),
    CASE WHEN waits_for OR follows THEN 'blocked' WHEN $is_behind_in_group(:task) THEN 'waiting' ELSE $runnable_in(:queue, due) END,
    iif(follows, $waiting_for_key, ''), due, waits_for, $back_of_line(:queue), :priority, :keep,
    $expiry(:expires, :expires_at), coalesce($date(:tick), ''), :key, :group, iif(:after = '[]', '', :after), :owner,
    :bound_record, :spawned_by, :meta, :version, :tenant, :cost, coalesce(:since, $now), $now
  FROM (
    SELECT max($date(:run_at), iif(:delay + :debounce > 0, $after(:delay + :debounce), coalesce(min(:since, $now), $now))) AS due,
      count(*) AS waits_for, :debounce AND (SELECT former NOT NULL FROM _queue_admission) AS follows
    FROM json_each(:after) parent WHERE $state_of(parent.value) != 'succeeded'
  );
  $count_new_task(:task);

  INSERT INTO queue_status (id, queue, owner, record, state)
  SELECT :task, :queue, :owner, :record, 'pending' WHERE :owner != '';

  $wake(:queue);

  SELECT RAISE(IGNORE) WHERE :tenant = '';
  $count_tenant(:queue, :tenant, 1);
  CALL enter_line (task => id, queue => queue, tenant => tenant_name, version => payload_version, priority => priority)
  FROM queue_tasks WHERE id = :task AND state = 'scheduled' AND due <= $now;
END;

CREATE MACRO expiry (seconds, at) AS coalesce($date(:at), $after(:seconds), '');
