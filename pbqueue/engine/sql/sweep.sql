-- The part of upkeep that deletes what has outlived its time.

CREATE TRIGGER sweep BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{sweep} BEGIN
  INSERT INTO queue_commands (op, queue, args)
  SELECT $verb{sweep_tasks}, queue, state FROM queue_counts counts
  WHERE state IN $ended AND tasks > 0 AND $first_due{counts.queue, counts.state} <= $now LIMIT 4;

  INSERT INTO queue_commands (op, task)
  SELECT $verb{sweep_status}, id FROM queue_status
  WHERE expires != '' AND expires <= $now ORDER BY expires LIMIT 250;

  INSERT INTO queue_commands (op, args, task)
  $old_receipts{queue_pushes}
  UNION ALL $old_receipts{queue_reports}
  UNION ALL $old_receipts{queue_commands};

  DELETE FROM queue_exchanges WHERE created < $after{-86400};
  DELETE FROM _queue_workers WHERE seen < $clock - 86400;
  DELETE FROM _queue_minutes WHERE minute > 0
    AND minute < min(unixepoch() / 60 - 1440, 30 + (SELECT min(minute) FROM _queue_minutes WHERE minute > 0));

  SELECT RAISE(IGNORE);
END;

-- A result that a child may still read is kept for another hour.
CREATE TRIGGER sweep_tasks BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{sweep_tasks} BEGIN
  INSERT INTO queue_commands (op, task)
  SELECT iif(EXISTS (
    SELECT 1 FROM _queue_edges edge WHERE parent = stale.id AND NEW.args = 'succeeded'
      AND $state_of{edge.child} NOT IN ('succeeded', 'cancelled', 'expired')
  ), $verb{retain}, $verb{remove}), id
  FROM queue_tasks stale
  WHERE queue = NEW.queue AND state = NEW.args AND $parked AND due <= $now ORDER BY due LIMIT 250;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER retain BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{retain} BEGIN
  UPDATE queue_tasks SET due = $after{3600} WHERE id = NEW.task;
  SELECT RAISE(IGNORE);
END;

-- One at a time, since deleting a range scans a table whose statistics say that it is tiny.
CREATE TRIGGER sweep_receipt BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{sweep_receipt} BEGIN
  DELETE FROM queue_pushes WHERE NEW.args = 'queue_pushes' AND id = NEW.task;
  DELETE FROM queue_reports WHERE NEW.args = 'queue_reports' AND id = NEW.task;
  DELETE FROM queue_commands WHERE NEW.args = 'queue_commands' AND id = NEW.task;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER sweep_status BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{sweep_status} BEGIN
  DELETE FROM queue_status WHERE id = NEW.task;
  SELECT RAISE(IGNORE);
END;
