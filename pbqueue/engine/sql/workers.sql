-- Workers: who they are, and what becomes of the tasks of one that is gone.

-- A worker says for how long it may be silent. One that has only its renewals to make is known by its locks,
-- and so is one that has died.
CREATE MACRO last_seen AS
  max(known.seen, coalesce((SELECT $epoch(created) FROM queue_exchanges WHERE worker = known.id), 0));
CREATE MACRO is_alive AS (
  known.id IN (SELECT worker_id FROM queue_locks WHERE expires > $now AND NOT overdue)
  OR $last_seen > $clock - coalesce(json_extract(known.info, '$.silence'), 100)
    AND known.id NOT IN (SELECT worker_id FROM queue_locks WHERE expires < $after(-3))
);
CREATE MACRO live_workers AS (SELECT id FROM _queue_workers known WHERE $is_alive);

-- `queues` maps each queue that the worker takes from to its failed_ttl. Replies with how many
-- other workers take from each, and with the ids of the collections that are bound to them.
CREATE COMMAND register (worker, info, queues) BEGIN
  INSERT INTO _queue_workers (id, started, seen, info) VALUES (:worker, $clock, $clock, :info)
  ON CONFLICT DO UPDATE SET seen = $clock, info = excluded.info;

  INSERT INTO _queue_settings (queue, failed_ttl) SELECT key, value FROM json_each(:queues) WHERE true
  ON CONFLICT DO UPDATE SET failed_ttl = excluded.failed_ttl WHERE failed_ttl IS NOT excluded.failed_ttl;

  CALL stop_schedules ();

  $reply(json_object(
    'rivals', json((
      SELECT json_group_object(queue, workers) FROM (
        SELECT taken.key AS queue, count(*) AS workers
        FROM _queue_workers known, json_each(known.info, '$.queues') taken
        WHERE known.id != (SELECT :worker) AND known.seen > $clock - 700
          AND taken.key IN (SELECT key FROM json_each(:queues))
        GROUP BY 1
      )
    )),
    'id_patterns', $id_patterns,
    'bound', json((
      SELECT json_group_array(DISTINCT collection) FROM _queue_bindings
      WHERE queue IN (SELECT key FROM json_each(:queues))
    ))
  ));
END;

-- The workers whose ids match a GLOB pattern have ended. They say so themselves, or their
-- supervisor does, and `dead` frees their locks. Replies with whether any are left.
CREATE COMMAND leave (pattern, dead) BEGIN
  DELETE FROM _queue_workers WHERE id GLOB :pattern;
  CALL stop_schedules ();

  CALL stall (task => task) FROM queue_locks WHERE :dead AND worker_id GLOB :pattern LIMIT 250;

  $reply(EXISTS (SELECT 1 FROM queue_locks WHERE worker_id GLOB :pattern));
END;

-- A lease that has run out first gets a moment's grace. After an outage every lease has run out,
-- and the workers that are alive renew theirs in that moment.
CREATE VERB reap ON queue_commands () BEGIN
  CALL stall (task => task) FROM queue_locks WHERE expires <= $now AND overdue LIMIT 250;

  UPDATE queue_locks SET overdue = true, expires = $after(0.6) WHERE expires <= $now AND NOT overdue;
END;

-- Take a task away from a worker that is gone. This spends no attempt.
CREATE VERB stall ON queue_commands (task TEXT) BEGIN
  -- One that blames earlier stalls is void if a checkpoint has reset those.
  CALL settle (task => :task, claim => claim, **fallback) FROM queue_locks
  WHERE task = :task AND fallback != ''
    AND coalesce(json_extract(fallback, '$.stalls'), 0) <= (SELECT stalls + 1 FROM queue_tasks WHERE id = :task);

  CALL settle (
    task => :task, claim => claim, state => 'ready',
    stalls => (SELECT stalls + 1 FROM queue_tasks WHERE id = :task),
    summary => 'Stalled: worker ' || worker_id || ' died or lost its lease'
  ) FROM queue_locks WHERE task = :task;
END;

CREATE QUERY workers () BEGIN
  $answer(json_object(
    'clock', $clock,
    'workers', json((
      SELECT json_group_array(json_array(id, started, $last_seen, $is_alive, json_remove(info, '$.silence', '$.pace', '$.is_limited'))) FROM _queue_workers known
    )),
    'locks', json((
      SELECT json_group_array(json_array(worker_id, task, queue, $epoch(created), $epoch(expires), progress, message, cancel > 0))
      FROM queue_locks
    ))
  ));
END;
