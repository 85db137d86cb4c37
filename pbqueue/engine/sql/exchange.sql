-- The hot call: acknowledge plain successes and claim. Every other outcome is a report.
-- `args` lists one turn per queue, and `want` is the most tasks for the whole call.
-- The reply is JSON Lines: the clock and the timers, then a line per turn.

CREATE TRIGGER exchange BEFORE INSERT ON queue_exchanges
WHEN NEW.op = 'exchange' AND $active BEGIN
  -- A copy that arrives after the worker's next exchange must do nothing.
  SELECT RAISE(IGNORE) FROM queue_exchanges WHERE worker = NEW.worker AND seq >= NEW.seq;
  DELETE FROM queue_exchanges WHERE worker = NEW.worker;

  INSERT INTO queue_exchanges (id, me, engine, worker, seq, created, want, reply)
  VALUES (NEW.id, NEW.id, $version, NEW.worker, NEW.seq, $now, min(NEW.want, 1000), json_array(
    $clock,
    $behind,
    (SELECT min(due) FROM (SELECT due FROM _queue_news LIMIT 100)),
    $epoch{(
      SELECT min(expires) FROM queue_locks
      WHERE queue IN (SELECT value ->> 0 FROM json_each(NEW.args))
    )}
  ));

  INSERT INTO queue_exchanges (op, id, worker, seq, queue, want, slots, lease, args)
  SELECT $verb{turn}, NEW.id, NEW.worker, key, value ->> 0, value ->> 1, value ->> 2, value ->> 3, value
  FROM json_each(NEW.args);

  SELECT RAISE(IGNORE);
END;

-- One queue's part of an exchange. `args` is [queue, want, slots, lease, done, started, waited],
-- where `done` maps claims to task ids. The call's id and the turn's number name the new claim.
CREATE TRIGGER turn BEFORE INSERT ON queue_exchanges WHEN NEW.op = $verb{turn} BEGIN
  UPDATE queue_locks SET done = true
  WHERE (task, claim) IN (
    SELECT task.value, claim.key FROM json_each(NEW.args, '$[4]') claim, json_each(claim.value) task
  );
  DELETE FROM queue_locks WHERE changes() > 0 AND done;

  INSERT INTO _queue_minutes (minute, queue, succeeded, started, waited)
  SELECT minute, NEW.queue, done, started, NEW.args ->> 6
  FROM (SELECT changes() AS done, NEW.args ->> 5 AS started LIMIT 1), $this_minute_and_total
  WHERE done + started > 0
  ON CONFLICT DO UPDATE SET
    succeeded = succeeded + excluded.succeeded,
    started = started + excluded.started,
    waited = waited + excluded.waited;

  -- Write the head of the line into the reply, as far as the limits and the bytes allow.
  UPDATE queue_exchanges SET (taken, want, reply) = (
    SELECT count(*), want - count(*), reply || char(10) || '[' || json_array(
      $paused_until{NEW.queue},
      (SELECT json_array(max_running, $tokens, burst, refill) FROM _queue_settings WHERE queue = NEW.queue),
      $epoch{$first_due{NEW.queue, 'scheduled'}},
      $epoch{$first_expiry{NEW.queue}},
      (SELECT min(next_at) FROM _queue_schedules WHERE queue = NEW.queue),
      count(*) * $clock - total($epoch{due})
    ) || ',[' || coalesce(group_concat((
      SELECT iif(
        attempts + stalls + keep = 0 AND expires || group_name || parents || owner || scheduled_for = '',
        json_array(id, task || ''),
        json_array(id, task || '', attempts, stalls, keep, group_name, owner, parents,
          $epoch{expires}, $epoch{scheduled_for})
      ) FROM queue_tasks WHERE rowid = head.place
    )), '') || ']]'
    FROM (
      SELECT place, due, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
      FROM (
        SELECT rowid AS place, due, coalesce(octet_length(task), 0) AS size FROM queue_tasks
        WHERE queue = NEW.queue AND state = 'ready'
        ORDER BY priority DESC, rowid
        LIMIT CAST(max(0, min(
          (SELECT want * (octet_length(reply) < 1000000) FROM queue_exchanges WHERE id = NEW.id),
          iif($paused_until{NEW.queue} > $clock, 0, NEW.want),
          coalesce((
            SELECT min(
              NEW.slots,
              coalesce(max_running - (SELECT count(*) FROM queue_locks WHERE queue = NEW.queue), NEW.slots),
              coalesce($tokens, NEW.slots)
            )
            FROM _queue_settings WHERE queue = NEW.queue AND coalesce(max_running, refill) NOT NULL
          ), NEW.want)
        )) AS INT)
      )
    ) head
    WHERE before + octet_length(reply) < 1000000
  )
  WHERE id = NEW.id;

  INSERT INTO queue_locks (id, task, queue, worker_id, claim, lease, expires, created)
  SELECT id, id, NEW.queue, NEW.worker, NEW.id || NEW.seq, NEW.lease,
    (SELECT $after{NEW.lease}), (SELECT $now)
  FROM queue_tasks
  WHERE queue = NEW.queue AND state = 'ready'
  ORDER BY priority DESC, rowid
  LIMIT (SELECT taken FROM queue_exchanges WHERE id = NEW.id);

  UPDATE _queue_settings SET empty_at = $clock - ($tokens - changes()) / refill
  WHERE queue = NEW.queue AND refill NOT NULL AND changes() > 0;

  SELECT RAISE(IGNORE);
END;
