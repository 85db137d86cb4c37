-- The hot call of producers: store plain tasks, which all share the call's options.
-- Tasks with any other option go through admit.sql.
--
-- The client reads no reply: without this trigger, an index makes the create fail.

-- With no payloads, the call's realtime event still wakes the queue's workers.
CREATE CALL push ON queue_pushes (payloads, priority = 0, delay = 0, keep = false, version = 0) BEGIN
  -- As subqueries, the shared values are worked out once and not for every row.
  INSERT INTO queue_tasks (id, queue, task, state, priority, keep, payload_version, line_place, due, created, updated)
  SELECT $new_id(NEW.id, key), NEW.queue, $exact(value), (SELECT $pushed_state(:delay)),
    (SELECT :priority), (SELECT :keep), (SELECT :version), (SELECT $back_of_line(NEW.queue)) + key,
    (SELECT $after(:delay)), (SELECT $now), (SELECT $now)
  FROM json_each(:payloads);

  INSERT INTO queue_counts (id, queue, state, tasks, last_place)
  SELECT state || NEW.queue, NEW.queue, state, changes(), changes()
  FROM (SELECT $pushed_state(:delay) AS state) WHERE changes() > 0
  ON CONFLICT (id) DO UPDATE SET tasks = tasks + excluded.tasks, last_place = last_place + excluded.tasks;

  -- The receipt has no payloads. Its id makes a repeat of the call fail.
  INSERT INTO queue_pushes (id, me, engine, queue, created) VALUES (NEW.id, NEW.id, $version, NEW.queue, $now);
END;

CREATE MACRO pushed_state (delay) AS iif(:delay > 0, 'scheduled', $ready_in(NEW.queue));
