-- Keys. An index lets only one unfinished task of a queue have each.
--
-- A debounced push that meets a started task takes the key from it, and waits for its end. That task
-- keeps the key behind a backslash, which no other key has.

CREATE MACRO keyed AS unique_key != ''
  AND state != 'succeeded' AND state != 'failed' AND state != 'cancelled' AND state != 'expired';

-- The unfinished task that has this key. The range and the order keep the planner
-- on the index when its statistics say that the table is tiny.
CREATE MACRO key_holder (queue, key) AS (
  SELECT id FROM queue_tasks
  WHERE queue = :queue AND unique_key BETWEEN :key AND :key AND $keyed
  ORDER BY unique_key LIMIT 1
);
CREATE MACRO former_holder (queue, key) AS $key_holder(:queue, char(92) || :key);
CREATE MACRO own_key AS ltrim(unique_key, char(92));

-- The task whose success still holds the key, for `unique_for`.
CREATE MACRO lasting_holder (queue, key) AS
  (SELECT task FROM _queue_keys WHERE queue = :queue AND key = :key AND until > $clock ORDER BY until);

CREATE MACRO any_holder (queue, key) AS
  coalesce($key_holder(:queue, :key), $former_holder(:queue, :key), $lasting_holder(:queue, :key));

-- With no worker up, the key may still be held by a task that will never run.
CREATE MACRO free_expired_key (queue, key) AS
  UPDATE queue_tasks SET unique_key = '' WHERE :key != '' AND id = $key_holder(:queue, :key) AND $expiring AND expires <= $now;

CREATE MACRO waiting_for_key AS '[' || '["key", "", null]]';

-- Give the key's holder the new payload and a new time, unless it has started.
CREATE VERB debounce ON queue_admissions (
  holder TEXT, queue TEXT, key TEXT, seconds NUMBER, max_wait NUMBER,
  payload TEXT, meta TEXT, version NUMBER, cost NUMBER, keep NUMBER, expires TEXT, bound_record TEXT
) BEGIN
  UPDATE queue_tasks SET unique_key = char(92) || :key
  WHERE id = :holder AND (state = 'running' OR durable) AND $former_holder(:queue, :key) IS NULL;
  SELECT RAISE(IGNORE) WHERE changes() > 0;

  -- A retry keeps its backoff, and one that is past its `max_wait` its place in line.
  UPDATE queue_tasks SET
    task = $exact(:payload), meta_json = :meta, payload_version = :version, rate_cost = :cost, keep = keep OR :keep,
    expires = :expires, bound_record = :bound_record, attempts = 0, stalls = 0, updated = $now,
    (due, state, parked_on) = (
      SELECT CASE WHEN errors != '' THEN max(due, at) WHEN later THEN at ELSE min(due, at) END,
        iif(leaves_line, 'scheduled', state), iif(leaves_line, '', parked_on) FROM (
        SELECT at, at > $now AS later, at > $now AND (state = 'ready' OR parked_on = $waiting_for_tenant) AS leaves_line
        FROM (SELECT $date(min($clock + :seconds, coalesce($epoch(created) + :max_wait, $never))) AS at)
      )
    )
  WHERE id = :holder;

  $check_cap(:queue, (SELECT tenant_name FROM queue_tasks WHERE id = :holder), true);
END;

-- Find the `holder` that keeps a new task out, and the `former` one that it must follow. Both go into _queue_admission.
CREATE VERB meet_key ON queue_admissions (task TEXT, queue TEXT, key TEXT, debounces NUMBER, unique_for NUMBER, call TEXT) BEGIN
  REPLACE INTO _queue_admission (id, holder, former)
  SELECT 1, coalesce($key_holder(:queue, :key), iif(:debounces, NULL, former), $lasting_holder(:queue, :key)), former
  FROM (SELECT $former_holder(:queue, :key) AS former LIMIT 1);

  UPDATE queue_admissions SET reply = json_set(reply, '$.holders.' || :task, (SELECT holder FROM _queue_admission))
  WHERE id = :call AND (SELECT holder NOT NULL FROM _queue_admission);
  SELECT RAISE(IGNORE) FROM _queue_admission WHERE holder NOT NULL;

  INSERT INTO _queue_joins (task, name, child, queue) SELECT :task, '', former, :queue FROM _queue_admission WHERE former NOT NULL;
  INSERT INTO _queue_keys (queue, key, task, unique_for) SELECT :queue, :key, :task, :unique_for WHERE :unique_for;
END;
