-- The part of upkeep that works off the private to-do tables.

CREATE TRIGGER follow_up BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{follow_up} BEGIN
  -- Changes to bound records become tasks.
  INSERT INTO queue_commands (op, task, queue, payload, args)
  SELECT $verb{admit}, $new_id{id % 4096}, queue,
    json_object(
      'collection', coalesce((SELECT name FROM _collections WHERE id = inbox.collection), collection),
      'id', record,
      'action', action
    ) || '',
    json_object('owner', owner, 'record', record, 'since', created)
  FROM _queue_inbox inbox ORDER BY id LIMIT 250;
  INSERT INTO queue_commands (op, payload) SELECT $verb{drop_change}, id FROM _queue_inbox ORDER BY id LIMIT 250;

  INSERT INTO queue_commands (op, payload, task, args)
  SELECT $verb{forget}, id, task, state FROM _queue_deleted ORDER BY id LIMIT 250;

  INSERT INTO queue_commands (op, task, payload, args)
  SELECT $verb{resolve}, edge.child, edge.parent, parent.state
  FROM _queue_ended_parents parent CROSS JOIN _queue_edges edge ON edge.parent = parent.task AND edge.met = 0
  LIMIT 250;
  DELETE FROM _queue_ended_parents
  WHERE task <= (SELECT max(task) FROM (SELECT task FROM _queue_ended_parents ORDER BY task LIMIT 500))
    AND NOT EXISTS (SELECT 1 FROM _queue_edges WHERE parent = task AND met = 0);

  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER drop_change BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{drop_change} BEGIN
  DELETE FROM _queue_inbox WHERE id = NEW.payload;
  SELECT RAISE(IGNORE);
END;

-- A task was deleted in the state that `args` names. To all that counted on it, it is cancelled.
CREATE TRIGGER forget BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{forget} BEGIN
  INSERT INTO _queue_ended_parents SELECT NEW.task, 'deleted' WHERE NEW.args != 'succeeded'
  ON CONFLICT DO NOTHING;

  INSERT INTO queue_reports (op, task, state, args)
  SELECT $verb{move}, NEW.task, 'cancelled', '{}' WHERE NEW.args NOT IN $ended AND $state_of{NEW.task} IS NULL;

  DELETE FROM _queue_edges WHERE parent = NEW.task AND met = 1;
  DELETE FROM _queue_deleted WHERE id = NEW.payload;
  SELECT RAISE(IGNORE);
END;

-- Tell child NEW.task that its parent, `payload`, has ended in the state that `args` names.
CREATE TRIGGER resolve BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{resolve} BEGIN
  DELETE FROM _queue_edges WHERE parent = NEW.payload AND met = 0 AND child = NEW.task;
  INSERT INTO _queue_edges SELECT NEW.payload, 1, NEW.task WHERE $state_of{NEW.payload} = 'succeeded';

  UPDATE queue_tasks SET waits_for = waits_for - 1 WHERE id = NEW.task;

  INSERT INTO queue_reports (op, task, state, due, args)
  SELECT $verb{move}, id, $runnable{due}, max(due, $now), '{}' FROM queue_tasks
  WHERE id = NEW.task AND state = 'blocked' AND NEW.args = 'succeeded' AND waits_for = 0
  UNION ALL
  SELECT $verb{move}, id, 'cancelled', '', json_object(
    'reason', 'Its parent ' || NEW.payload || iif(NEW.args = 'expired', ' ', ' was ') || NEW.args || '.'
  ) FROM queue_tasks
  WHERE id = NEW.task AND state = 'blocked' AND NEW.args != 'succeeded';

  SELECT RAISE(IGNORE);
END;
