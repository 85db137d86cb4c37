-- The hot calls of producers. Each stores all of its tasks in one statement.
-- Tasks with an option that neither takes go through admit.sql.

-- Plain tasks, which share the call's options. Their `payloads` have a field of their own, since SQLite
-- copies `params` at each mention. With no payloads, its realtime event still wakes the queue's workers.
-- The client reads no reply: without this trigger, an index makes the create fail.
CREATE CALL push ON queue_pushes (priority = 0, delay = 0, keep = false, version = 0) BEGIN
  -- As subqueries, the shared values are worked out once and not for every row.
  INSERT INTO queue_tasks (id, queue, task, state, priority, keep, payload_version, line_place, due, created, updated)
  SELECT $new_id(NEW.id, key), NEW.queue, $exact(value), (SELECT $pushed_state(:delay)),
    (SELECT :priority), (SELECT :keep), (SELECT :version), (SELECT $back_of_line(NEW.queue)) + key,
    (SELECT $after(:delay)), (SELECT $now), (SELECT $now)
  FROM json_each(NEW.payloads);

  INSERT INTO queue_counts (id, queue, state, tasks, last_place)
  SELECT state || NEW.queue, NEW.queue, state, changes(), changes()
  FROM (SELECT $pushed_state(:delay) AS state) WHERE changes() > 0
  ON CONFLICT (id) DO UPDATE SET tasks = tasks + excluded.tasks, last_place = last_place + excluded.tasks;

  -- The receipt has no payloads. Its id makes a repeat of the call fail.
  INSERT INTO queue_pushes (id, me, engine, queue, created) VALUES (NEW.id, NEW.id, $version, NEW.queue, $now);
END;

CREATE MACRO pushed_state (delay) AS iif(:delay > 0, 'scheduled', $ready_in(NEW.queue));

-- Each of `tasks` has a payload and options of its own, and no two have one key. Replies with the holder for
-- each task that met its key, by the id that it would have had. If a holder may have expired, it replies null and leaves all to admit.sql.
CREATE CALL push_varied ON queue_varied_pushes (tasks) BEGIN
  INSERT INTO queue_varied_pushes (id, me, engine, queue, created, reply)
  SELECT NEW.id, NEW.id, $version, NEW.queue, $now,
    iif(count(*) AND $first_expiry(NEW.queue) <= $now, 'null', json_group_object($new_id(NEW.id, number), holder))
  FROM (
    SELECT number, $any_holder(NEW.queue, item.own_key) AS holder
    FROM (SELECT key AS number, $at('$.key') AS own_key FROM json_each(:tasks) item LIMIT -1 OFFSET 0) item
    WHERE own_key NOT NULL LIMIT -1 OFFSET 0
  ) WHERE holder NOT NULL;

  -- The reply null has the key NULL, beside which NOT IN is never true.
  INSERT INTO queue_tasks (
    id, queue, task, state, priority, keep, payload_version, unique_key, meta_json, rate_cost, line_place, due, expires, created, updated
  )
  SELECT $new_id(NEW.id, key), NEW.queue, $exact(payload), iif(starts > $clock, 'scheduled', (SELECT $ready_in(NEW.queue))),
    $option('$.priority', 0), $option('$.keep', 0), $option('$.version', 0), $option('$.key', ''), $option('$.meta', ''),
    $option('$.cost', 0), (SELECT $back_of_line(NEW.queue)) + key, iif(starts > $clock, $date(starts), (SELECT $now)),
    coalesce($date(coalesce($at('$.expires_at'), $clock + $at('$.expires'))), ''), (SELECT $now), (SELECT $now)
  FROM (
    SELECT key, value, $at('$.payload') AS payload, coalesce($at('$.run_at'), $clock + $at('$.delay')) AS starts
    FROM $each(:tasks) item LIMIT -1 OFFSET 0
  ) item
  WHERE $new_id(NEW.id, key) NOT IN (SELECT key FROM json_each((SELECT reply FROM queue_varied_pushes WHERE id = NEW.id)));

  INSERT INTO queue_counts (id, queue, state, tasks, last_place)
  SELECT state || NEW.queue, NEW.queue, state, count(*), max(line_place)
  FROM (
    SELECT state, line_place FROM queue_tasks WHERE id BETWEEN $new_id(NEW.id, 0) AND $new_id(NEW.id, 4095)
      AND +rowid > last_insert_rowid() - changes() ORDER BY id LIMIT changes()
  ) GROUP BY state $add_to_count;
END;

CREATE MACRO option (path, default) AS coalesce($at(:path), :default);
