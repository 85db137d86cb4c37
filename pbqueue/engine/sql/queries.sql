-- Queries: calls that only read. A repeat may simply run again, so replies are soon deleted.

CREATE TRIGGER query BEFORE INSERT ON queue_queries
WHEN NEW.op != '' AND instr(NEW.op, '.') = 0 AND $active BEGIN
  INSERT INTO queue_queries (op, id)
  SELECT $verb{sweep_reply}, id FROM (SELECT id, created FROM queue_queries ORDER BY rowid LIMIT 20)
  WHERE created < $after{-10};

  INSERT INTO queue_queries (op, id, queue, args) VALUES (NEW.op || '.$build', NEW.id, NEW.queue, NEW.args);
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER sweep_reply BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{sweep_reply} BEGIN
  DELETE FROM queue_queries WHERE id = NEW.id;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER ping BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{ping} BEGIN
  $answer{json_object('clock', $clock, 'build', '$build', 'behind', $behind OR $overdue)};
  SELECT RAISE(IGNORE);
END;

-- The tasks that `ids` names, null for a missing one, as many as fit into a megabyte.
CREATE TRIGGER show BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{show} BEGIN
  $answer{(
    SELECT json_array($clock, json_group_array(json((
      SELECT json_object(
        'id', id, 'queue', queue, 'state', state, 'priority', priority, 'attempts', attempts,
        'stalls', stalls, 'keep', keep, 'key', unique_key, 'group', group_name, 'after', parents,
        'owner', owner, 'created', created, 'updated', updated, 'due', due, 'expires', expires,
        'failed', failed, 'failed_reason', failed_reason, 'errors', errors, 'result', result,
        'payload', iif(shown.payloads, coalesce(task || '', 'null'), NULL),
        'lock', (
          SELECT json_array(worker_id, progress, message, cancel) FROM queue_locks WHERE task = shown.wanted
        ) || ''
      ) FROM queue_tasks WHERE id = shown.wanted
    ))))
    FROM (
      SELECT wanted, payloads, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
      FROM (
        SELECT value AS wanted, payloads, coalesce((
          SELECT asked.payloads * coalesce(octet_length(task), 0) + octet_length(result)
            + octet_length(failed_reason) + octet_length(parents)
          FROM queue_tasks WHERE id = item.value
        ), 0) AS size
        FROM (SELECT NEW.args ->> 'payloads' AS payloads LIMIT 1) asked, json_each(NEW.args, '$.ids') item
        LIMIT 500
      )
    ) shown
    WHERE before < 1000000
  )};
  SELECT RAISE(IGNORE);
END;

-- A page of one state's tasks, as [id, cursor, cursor, age, reason]. `a` and `b` are the
-- cursor of the last row before it. Each branch follows the index of its state.
CREATE TRIGGER page BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{page} BEGIN
  $answer{(
    SELECT json_group_array(json_array(id, a, b, $clock - $epoch{since}, reason)) FROM (
      SELECT * FROM (
        SELECT id, due AS a, id AS b, iif(failed = '', updated, failed) AS since,
          iif(NEW.args ->> 'reasons', substr(failed_reason, 1, 4000), '') AS reason
        FROM queue_tasks
        WHERE queue = NEW.queue AND state = NEW.args ->> 'state' AND $parked
          AND (due, id) > (coalesce(NEW.args ->> 'a', ''), coalesce(NEW.args ->> 'b', ''))
        ORDER BY due, id LIMIT 250
      )
      UNION ALL
      SELECT * FROM (
        SELECT id, priority, rowid, due, '' FROM queue_tasks
        WHERE NEW.args ->> 'state' = 'ready' AND NEW.args ->> 'a' NOT NULL
          AND queue = NEW.queue AND state = 'ready' AND priority = NEW.args ->> 'a' AND rowid > NEW.args ->> 'b'
        ORDER BY rowid LIMIT 250
      )
      UNION ALL
      SELECT * FROM (
        SELECT id, priority, rowid, due, '' FROM queue_tasks
        WHERE NEW.args ->> 'state' = 'ready'
          AND queue = NEW.queue AND state = 'ready' AND priority < coalesce(NEW.args ->> 'a', 9e999)
        ORDER BY priority DESC, rowid LIMIT 250
      )
      UNION ALL
      SELECT * FROM (
        SELECT task, '', task, created, '' FROM queue_locks
        WHERE NEW.args ->> 'state' = 'running' AND queue = NEW.queue AND task > coalesce(NEW.args ->> 'b', '')
        ORDER BY task LIMIT 250
      )
      LIMIT 250
    )
  )};
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER workers BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{workers} BEGIN
  $answer{json_object(
    'clock', $clock,
    'workers', json((
      SELECT json_group_array(json_array(id, started, max(seen, coalesce(
        (SELECT $epoch{created} FROM queue_exchanges WHERE worker = known.id), 0
      )), json(info))) FROM _queue_workers known
    )),
    'locks', json((
      SELECT json_group_array(json_array(worker_id, task, queue, $epoch{created}, $epoch{expires}, progress, message))
      FROM (SELECT * FROM queue_locks LIMIT 10000)
    ))
  )};
  SELECT RAISE(IGNORE);
END;

-- All that is stored about the queues besides their tasks.
CREATE TRIGGER catalog BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{catalog} BEGIN
  $answer{json_object(
    'clock', $clock,
    'settings', json((
      SELECT json_group_object(queue, json_array(
        $paused_until{mine.queue}, max_running, rate, user_collection, user_cap
      )) FROM _queue_settings mine
    )),
    'schedules', json((
      SELECT json_group_array(json_array(queue, name, json(timing), next_at)) FROM _queue_schedules
    )),
    'subscriptions', json((SELECT json_group_array(json_array(topic, queue)) FROM _queue_subscriptions)),
    'bindings', json((
      SELECT json_group_array(json_array(
        queue, collection, (SELECT name FROM _collections WHERE id = bound.collection), json(spec)
      )) FROM _queue_bindings bound
    ))
  )};
  SELECT RAISE(IGNORE);
END;

-- The figures of the last `args` minutes, of one queue or summed over all; with 0, each queue's totals.
CREATE TRIGGER history BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{history} BEGIN
  $answer{(
    SELECT json_array(unixepoch() / 60, json_group_array(json(figures))) FROM (
      SELECT json_array(minute, queue, sum(succeeded), sum(failed), sum(retried), sum(started), sum(waited)) AS figures
      FROM _queue_minutes
      WHERE minute BETWEEN iif(NEW.args + 0 > 0, unixepoch() / 60 - NEW.args + 1, 0) AND iif(NEW.args + 0 > 0, 9e999, 0)
        AND NEW.queue IN ('', queue)
      GROUP BY minute, iif(minute = 0, queue, '')
    )
  )};
  SELECT RAISE(IGNORE);
END;
