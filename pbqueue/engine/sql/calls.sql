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

-- A command writes, and takes effect once.
CREATE MACRO run_command (calls) AS
  INSERT INTO :calls (id, me, engine, queue, created, reply) VALUES (NEW.id, NEW.id, $version, NEW.queue, $now, 'null');
  $dispatch(:calls);

  -- The command's own realtime event wakes its queue.
  DELETE FROM _queue_wakeups WHERE queue = NEW.queue;

  UPDATE :calls SET reply = json_object(
    'value', json(reply),
    'notifications', $notifications,
    'has_follow_ups', EXISTS (SELECT 1 FROM _queue_follow_ups WHERE NEW.queue = '')
      OR EXISTS (SELECT 1 FROM _queue_follow_ups WHERE queue = NEW.queue)
  ) WHERE id = NEW.id;
  $notifications_sent;
  SELECT RAISE(IGNORE);

CREATE MACRO dispatch (calls) AS
  INSERT INTO :calls (verb, id, queue, params) VALUES (NEW.verb || '.' || $build, NEW.id, NEW.queue, NEW.params);

CREATE MACRO reply (value) AS UPDATE $own SET reply = :value WHERE id = NEW.id;

CREATE TRIGGER command BEFORE INSERT ON queue_commands WHEN $served BEGIN
  $run_command(queue_commands);
END;

CREATE TRIGGER admission BEFORE INSERT ON queue_admissions WHEN $served BEGIN
  $run_command(queue_admissions);
END;

-- A query may simply run again. Its reply may hold payloads, and is deleted by the reader's
-- next query, which names it in `spent`, or else by any query ten seconds later.
CREATE MACRO run_query (calls) AS
  DELETE FROM :calls WHERE instr(NEW.spent, id) OR $is_old_reply;
  $dispatch(:calls);
  SELECT RAISE(IGNORE);

CREATE MACRO is_old_reply AS created NOT BETWEEN $after(-10) AND $after(10);

CREATE MACRO answer (value) AS
  INSERT INTO $own (id, me, engine, created, reply) VALUES (NEW.id, NEW.id, $version, $now, :value);

CREATE TRIGGER query BEFORE INSERT ON queue_queries WHEN $served BEGIN
  $run_query(queue_queries);
END;

CREATE TRIGGER lookup BEFORE INSERT ON queue_lookups WHEN $served BEGIN
  $run_query(queue_lookups);
END;

-- Its `spent` deletes a large reply that no other query would follow.
CREATE QUERY done_reading ON queue_lookups () BEGIN
  $answer('null');
END;

-- Each of `queries` is [verb, queue, params]. Replies with the text of each one's reply.
CREATE QUERY many (queries) BEGIN
  INSERT INTO queue_queries (verb, id, queue, params)
  SELECT $at('$[0]') || '.' || $build, NEW.id || ':' || item.key, $at('$[1]'), $at('$[2]') FROM $each(:queries) item;

  $answer((
    SELECT json_group_array((SELECT reply || '' FROM queue_queries WHERE id = NEW.id || ':' || item.key)) FROM json_each(:queries) item
  ));
  DELETE FROM queue_queries WHERE id GLOB NEW.id || ':*';
END;
