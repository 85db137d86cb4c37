-- How a call enters the engine, and what every reply carries.
--
-- A client creates a record with its `engine` version, a `verb` and JSON `params`. The trigger
-- stores a receipt in its place, whose relation `me` points at itself.

CREATE MACRO served AS NEW.me = '' AND NEW.engine = $version;

-- Triggers cannot send realtime events. So a reply tells the caller which queues' workers to
-- wake, and which status records to send to browsers. It has 5 seconds before another caller is told.
CREATE MACRO due_status_updates AS SELECT task FROM _queue_status_updates WHERE due NOT BETWEEN $clock AND $clock + 6;
CREATE MACRO notifications AS json_object(
  'wake_queues', json((SELECT json_group_array(queue) FROM _queue_wakeups)),
  'status_updates', json((SELECT json_group_array(task) FROM ($due_status_updates LIMIT 50))),
  'upkeep_due', $has_backlog OR EXISTS ($due_status_updates LIMIT 1 OFFSET 50)
);
CREATE MACRO notifications_sent AS
  DELETE FROM _queue_wakeups;
  UPDATE _queue_status_updates SET due = $clock + 5 WHERE task IN ($due_status_updates LIMIT 50);

-- Commands are the writes that are rare enough to share one collection.
CREATE TRIGGER command BEFORE INSERT ON queue_commands WHEN $served BEGIN
  INSERT INTO queue_commands (id, me, engine, queue, created, reply)
  VALUES (NEW.id, NEW.id, $version, NEW.queue, $now, 'null');

  INSERT INTO queue_commands (verb, id, queue, params)
  VALUES (NEW.verb || '.' || $build, NEW.id, NEW.queue, NEW.params);

  -- The command's own realtime event wakes its queue.
  DELETE FROM _queue_wakeups WHERE queue = NEW.queue;

  UPDATE queue_commands SET reply = json_object(
    'value', json(reply),
    'notifications', $notifications,
    'has_follow_ups', EXISTS (SELECT 1 FROM _queue_follow_ups WHERE NEW.queue = '')
      OR EXISTS (SELECT 1 FROM _queue_follow_ups WHERE queue = NEW.queue)
  ) WHERE id = NEW.id;
  $notifications_sent;
  SELECT RAISE(IGNORE);
END;

CREATE MACRO reply (value) AS UPDATE queue_commands SET reply = :value WHERE id = NEW.id;

-- Queries only read, so a repeat may simply run again. A reply may hold payloads, and is deleted
-- by the reader's next query, which names it in `spent`, or else by any query ten seconds later.
CREATE TRIGGER query BEFORE INSERT ON queue_queries WHEN $served BEGIN
  DELETE FROM queue_queries WHERE instr(NEW.spent, id) OR $is_old_reply;

  INSERT INTO queue_queries (verb, id, queue, params)
  VALUES (NEW.verb || '.' || $build, NEW.id, NEW.queue, NEW.params);
  SELECT RAISE(IGNORE);
END;

CREATE MACRO is_old_reply AS created NOT BETWEEN $after(-10) AND $after(10);

CREATE MACRO answer (value) AS
  INSERT INTO queue_queries (id, me, engine, created, reply) VALUES (NEW.id, NEW.id, $version, $now, :value);
