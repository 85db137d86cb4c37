-- Upkeep: all that happens because time has passed, or follows from an earlier change.
-- Anyone may call it, at any time. Each part takes one bounded step; the reply says if
-- more is due. `args` may hold worker, info, queues (name: failed_ttl), reap and sweep.

CREATE TRIGGER upkeep BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{upkeep} BEGIN
  INSERT INTO _queue_workers SELECT NEW.args ->> 'worker', $clock, $clock, NEW.args ->> 'info'
  WHERE NEW.args ->> 'info' NOT NULL
  ON CONFLICT DO UPDATE SET seen = $clock, info = excluded.info;

  INSERT INTO _queue_settings (queue, failed_ttl)
  SELECT key, value FROM json_each(NEW.args, '$.queues') WHERE value NOT NULL
  ON CONFLICT DO UPDATE SET failed_ttl = excluded.failed_ttl WHERE failed_ttl IS NOT excluded.failed_ttl;

  -- A lease that has run out first gets a moment's grace. After an outage every lease
  -- has run out, and the workers that are alive renew theirs in that moment.
  INSERT INTO queue_commands (op, task)
  SELECT $verb{stall}, task FROM queue_locks
  WHERE NEW.args ->> 'reap' AND expires <= $now AND overdue LIMIT 500;
  UPDATE queue_locks SET overdue = true, expires = $after{0.6}
  WHERE NEW.args ->> 'reap' AND expires <= $now AND NOT overdue;

  INSERT INTO queue_commands (op, id) VALUES ($verb{follow_up}, NEW.id);

  INSERT INTO queue_commands (op, queue)
  SELECT $verb{expire}, queue FROM queue_counts counts
  WHERE tasks > 0 AND $first_expiry{counts.queue} <= $now GROUP BY queue ORDER BY random() LIMIT 2;

  INSERT INTO queue_commands (op, queue, args)
  SELECT $verb{promote}, queue, iif(count(*) OVER () > 4, 20, 250) FROM queue_counts counts
  WHERE state = 'scheduled' AND $first_due{counts.queue, 'scheduled'} <= $now ORDER BY random() LIMIT 50;

  INSERT INTO queue_commands (op) SELECT $verb{sweep} WHERE NEW.args ->> 'sweep';

  UPDATE queue_commands SET reply = json_object(
    'clock', $clock,
    'more', $overdue,
    'reap_at', $epoch{(SELECT max(expires) FROM queue_locks WHERE overdue)},
    'sweep_at', min(
      coalesce($epoch{(
        SELECT min($first_due{counts.queue, counts.state}) FROM queue_counts counts
        WHERE state IN $ended AND tasks > 0
      )}, 1e12),
      coalesce($epoch{(SELECT expires FROM queue_status WHERE expires != '' ORDER BY expires LIMIT 1)}, 1e12),
      coalesce($sweep_receipts_at{queue_pushes}, 1e12),
      coalesce($sweep_receipts_at{queue_reports}, 1e12),
      coalesce($sweep_receipts_at{queue_commands}, 1e12)
    ),
    'ticks', json((
      SELECT json_group_array(json_array(queue, name, json(timing), next_at)) FROM _queue_schedules
      WHERE next_at <= $clock AND queue IN (SELECT key FROM json_each(NEW.args, '$.queues'))
    )),
    'rivals', json((
      SELECT json_group_object(queue, workers) FROM (
        SELECT taken.key AS queue, count(*) AS workers
        FROM _queue_workers known, json_each(known.info, '$.queues') taken
        WHERE known.id != (SELECT NEW.args ->> 'worker') AND known.seen > $clock - 700
          AND taken.key IN (SELECT key FROM json_each(NEW.args, '$.queues'))
        GROUP BY 1
      )
    )),
    'bound', json((
      SELECT json_group_array(DISTINCT collection) FROM _queue_bindings
      WHERE queue IN (SELECT key FROM json_each(NEW.args, '$.queues'))
    ))
  ) WHERE id = NEW.id;

  SELECT RAISE(IGNORE);
END;

-- Take a task away from a worker that is gone. This spends no attempt.
CREATE TRIGGER stall BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{stall} BEGIN
  INSERT INTO queue_reports (op, task, args)
  SELECT $verb{settle}, task, iif(fallback != '', fallback, json_object(
    'state', 'ready',
    'started', true,
    'stalls', (SELECT stalls + 1 FROM queue_tasks WHERE id = NEW.task),
    'summary', 'Stalled: worker ' || worker_id || ' died or lost its lease'
  ))
  FROM queue_locks WHERE task = NEW.task;
  SELECT RAISE(IGNORE);
END;

-- A worker has ended: it says so itself, or its supervisor does, and `dead` frees its locks.
-- Replies with whether any are left.
CREATE TRIGGER leave BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{leave} BEGIN
  DELETE FROM _queue_workers WHERE id GLOB NEW.args ->> 'pattern';

  INSERT INTO queue_commands (op, task)
  SELECT $verb{stall}, task FROM queue_locks
  WHERE NEW.args ->> 'dead' AND worker_id GLOB NEW.args ->> 'pattern' LIMIT 500;

  UPDATE queue_commands
  SET reply = EXISTS (SELECT 1 FROM queue_locks WHERE worker_id GLOB NEW.args ->> 'pattern')
  WHERE id = NEW.id;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER promote BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{promote} BEGIN
  INSERT INTO queue_reports (op, task, state, args)
  SELECT $verb{move}, id, 'ready', '{}' FROM queue_tasks
  WHERE queue = NEW.queue AND state = 'scheduled' AND $parked AND due <= $now
  ORDER BY due LIMIT CAST(NEW.args AS INT);
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER expire BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{expire} BEGIN
  $expire{queue = NEW.queue} ORDER BY expires LIMIT 250;
  SELECT RAISE(IGNORE);
END;
