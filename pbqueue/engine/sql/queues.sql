-- Queries about whole queues.

CREATE QUERY ping () BEGIN
  $answer(json_object('clock', $clock, 'build', $build));
END;

-- For how many seconds the oldest ready task has waited. It is near the head of its priority's line.
CREATE MACRO oldest_ready (queue) AS coalesce((
  WITH RECURSIVE versions (version) AS (
    SELECT $least_ready(payload_version, :queue, true)
    UNION ALL
    SELECT $least_ready(payload_version, :queue, payload_version > versions.version)
    FROM versions WHERE versions.version NOT NULL
  ), levels (version, priority) AS (
    SELECT versions.version, $least_ready(priority, :queue, payload_version = versions.version) FROM versions
    UNION ALL
    SELECT levels.version, $least_ready(priority, :queue, payload_version = levels.version AND priority > levels.priority)
    FROM levels WHERE levels.priority NOT NULL LIMIT 100
  )
  SELECT max(0, $clock - $epoch(min((
    SELECT min(due) FROM (
      SELECT due FROM queue_tasks
      WHERE queue = :queue AND state = 'ready' AND payload_version = levels.version AND priority <= levels.priority
      ORDER BY priority DESC, line_place LIMIT 20
    )
  )))) FROM levels
), 0);

CREATE MACRO least_ready (column, queue, condition) AS (
  SELECT :column FROM queue_tasks WHERE queue = :queue AND state = 'ready' AND :condition ORDER BY :column LIMIT 1
);

CREATE MACRO names_in (table, after) AS
  SELECT * FROM (SELECT DISTINCT queue FROM :table WHERE queue > :after ORDER BY queue LIMIT 250);

-- A page of the names of all queues that anything is stored about.
CREATE QUERY known_queues (after) BEGIN
  $answer((
    SELECT json_group_array(queue) FROM (
      SELECT * FROM (
        SELECT queue FROM queue_counts WHERE queue > :after AND id = state || queue GROUP BY queue ORDER BY queue LIMIT 250
      )
      UNION $names_in(_queue_settings, :after)
      UNION $names_in(_queue_schedules, :after)
      UNION $names_in(_queue_inbox, :after)
      UNION $names_in(_queue_bindings, :after)
      UNION $names_in(_queue_subscriptions, :after)
      ORDER BY 1 LIMIT 250
    )
  ));
END;

-- The counts and settings of up to 250 queues. `changes` and `due` count the tasks that only
-- wait for upkeep to make them ready: changes to bound records, and delays that have passed.
CREATE QUERY queues ON queue_queries, queue_lookups (names, worker = '') BEGIN
  $answer(json_object(
    'clock', $clock,
    'has_backlog', $has_backlog,
    'running', json((SELECT json_group_object(queue, tasks) FROM (SELECT queue, count(*) AS tasks FROM queue_locks GROUP BY 1))),
    'queues', json((
      SELECT json_group_array(json_object(
        'name', item.value,
        'counts', json((
          SELECT json_group_object(one.value, $count_of(item.value, one.value))
          FROM json_each('["ready","scheduled","waiting","blocked","succeeded","failed","cancelled","expired"]') one
        )),
        'is_counted', $counts_true_until(item.value) > $clock,
        'changes', (SELECT count(*) FROM (
          SELECT 1 FROM _queue_inbox WHERE queue = item.value AND NOT ($must_be_held(item.value)) ORDER BY id
        )),
        'due', (
          SELECT count(*) FROM (
            SELECT 1 FROM queue_tasks WHERE queue = item.value AND state = 'scheduled' AND $parked AND due <= $now ORDER BY due
          )
        ),
        'oldest_ready', max(
          $oldest_ready(item.value),
          coalesce($clock - $epoch($first_due(item.value, 'scheduled')), 0),
          coalesce($clock - $epoch((SELECT created FROM _queue_inbox WHERE queue = item.value ORDER BY id LIMIT 1)), 0)
        ),
        'tick_is_due', (
          SELECT next_at <= $clock FROM _queue_schedules WHERE queue = item.value AND $is_for(:worker) ORDER BY next_at LIMIT 1
        ),
        'least_version', $least_ready(payload_version, item.value, true)
      )) FROM json_each(:names) item
    ))
  ));

  CALL add_settings (call => NEW.id, names => :names);
END;

CREATE VERB add_settings ON queue_queries, queue_lookups (call TEXT, names TEXT) BEGIN
  UPDATE $own SET reply = json_set(reply, '$.settings', json((
    SELECT json_group_object(item.value, json_object(
      'paused_until', $paused_until(item.value),
      'max_running', (SELECT max_running FROM _queue_settings WHERE queue = item.value),
      'rate', (SELECT rate FROM _queue_settings WHERE queue = item.value),
      'tenant_max_running', $tenant_cap(item.value),
      'limit', $limit_of(item.value),
      'limit_paused_until', coalesce((SELECT paused_until FROM _queue_limits WHERE name = $limit_of(item.value)), 0)
    )) FROM json_each(:names) item
  ))) WHERE id = :call;
END;

-- The figures of the last minutes, of one queue or summed over all. With 0, each queue's totals.
CREATE QUERY history (minutes) BEGIN
  $answer((
    SELECT json_array(unixepoch() / 60, json_group_array(json(figures))) FROM (
      SELECT json_array(minute, queue, sum(succeeded), sum(failed), sum(retried), sum(started), sum(waited)) AS figures
      FROM _queue_minutes
      WHERE minute BETWEEN iif(:minutes, unixepoch() / 60 - :minutes + 1, 0) AND iif(:minutes, $never, 0)
        AND NEW.queue IN ('', queue)
      GROUP BY minute, iif(minute = 0, queue, '')
    )
  ));
END;
