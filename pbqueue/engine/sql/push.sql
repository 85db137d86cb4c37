-- Store plain tasks: `args` maps ids to payloads, which all share the call's options.
-- With no tasks, the call only rings: its realtime event wakes the queue's workers.
-- Tasks with a key, a group, parents, an owner or a deadline go through admit.sql.

CREATE TRIGGER push BEFORE INSERT ON queue_pushes WHEN NEW.me = '' AND $active BEGIN
  -- As subqueries, the dates are formatted once and not for every row.
  INSERT INTO queue_tasks (id, queue, task, state, priority, keep, due, created, updated)
  SELECT key, NEW.queue, $exact{value}, iif(NEW.delay > 0, 'scheduled', 'ready'),
    NEW.priority, NEW.keep, (SELECT $after{NEW.delay}), (SELECT $now), (SELECT $now)
  FROM json_each(NEW.args);

  INSERT INTO queue_counts (id, queue, state, tasks)
  SELECT state || NEW.queue, NEW.queue, state, changes()
  FROM (SELECT iif(NEW.delay > 0, 'scheduled', 'ready') AS state) WHERE changes() > 0
  $add_to_count;

  -- A receipt without the payloads takes the call's place.
  INSERT INTO queue_pushes (id, me, engine, queue, created, reply)
  VALUES (NEW.id, NEW.id, $version, NEW.queue, $now, '{}');
  SELECT RAISE(IGNORE);
END;
