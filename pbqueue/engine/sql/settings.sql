-- Commands that store how a queue behaves, and queries that tell what comes of it.

-- Pause for `args` seconds; 0 resumes. Queue '' means all. A pause never shortens another.
CREATE TRIGGER pause BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{pause} BEGIN
  INSERT INTO _queue_settings (queue, paused_until)
  VALUES (NEW.queue, iif(NEW.args + 0 > 0, max($paused_until{NEW.queue}, $clock + NEW.args), 0))
  ON CONFLICT DO UPDATE SET paused_until = excluded.paused_until;

  UPDATE _queue_settings
  SET paused_until = iif(NEW.args + 0 > 0, max(paused_until, $clock + NEW.args), NULL)
  WHERE NEW.queue = '' AND queue != '';

  SELECT RAISE(IGNORE);
END;

-- Set the settings that `args` names; null clears one.
CREATE TRIGGER configure BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{configure} BEGIN
  INSERT INTO _queue_settings (queue) VALUES (NEW.queue) ON CONFLICT DO NOTHING;

  UPDATE _queue_settings SET
    max_running = iif(NEW.args -> 'max_running' IS NULL, max_running, NEW.args ->> 'max_running'),
    rate = iif(NEW.args -> 'rate' IS NULL, rate, NEW.args ->> 'rate'),
    refill = iif(NEW.args -> 'rate' IS NULL, refill, NEW.args ->> 'refill'),
    burst = iif(NEW.args -> 'rate' IS NULL, burst, NEW.args ->> 'burst'),
    user_cap = iif(NEW.args -> 'user_cap' IS NULL, user_cap, NEW.args ->> 'user_cap'),
    user_collection = iif(NEW.args -> 'user_cap' IS NULL, user_collection, NEW.args ->> 'user_collection')
  WHERE queue = NEW.queue;

  -- The create rule of queue_status asks for this record. A copy of the collections has the
  -- rule without the triggers, and must refuse users. Under this id, it counts for nothing.
  DELETE FROM queue_counts WHERE id = 'open:' || NEW.queue;
  INSERT INTO queue_counts (id, queue, state)
  SELECT 'open:' || queue, queue, 'open' FROM _queue_settings WHERE queue = NEW.queue AND user_cap;

  SELECT RAISE(IGNORE);
END;

-- Every worker saves its schedules as it starts, so an unchanged timing keeps its next tick.
CREATE TRIGGER schedule BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{schedule} BEGIN
  INSERT INTO _queue_schedules VALUES (
    NEW.queue, NEW.args ->> 'name', NEW.args ->> 'timing', NEW.args ->> 'next_at',
    NEW.args ->> 'options', NEW.payload
  )
  ON CONFLICT DO UPDATE SET
    next_at = iif(timing = excluded.timing, next_at, excluded.next_at),
    timing = excluded.timing, options = excluded.options, payload = excluded.payload;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER unschedule BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{unschedule} BEGIN
  DELETE FROM _queue_schedules WHERE queue = NEW.queue AND name = NEW.args ->> 'name';
  UPDATE queue_commands SET reply = changes() WHERE id = NEW.id;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER subscribe BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{subscribe} BEGIN
  INSERT INTO _queue_subscriptions (topic, queue, keep)
  VALUES (NEW.args ->> 'topic', NEW.queue, NEW.args ->> 'keep')
  ON CONFLICT DO UPDATE SET keep = excluded.keep;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER unsubscribe BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{unsubscribe} BEGIN
  DELETE FROM _queue_subscriptions WHERE topic = NEW.args ->> 'topic' AND queue = NEW.queue;
  UPDATE queue_commands SET reply = changes() WHERE id = NEW.id;
  SELECT RAISE(IGNORE);
END;

-- Does nothing. Its realtime event tells workers that the bindings have changed.
CREATE TRIGGER rebind BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{rebind} BEGIN
  SELECT RAISE(IGNORE);
END;

-- Whether the rate has left no start to spare within the last second, and which running
-- tasks have been asked to stop.
CREATE TRIGGER holdups BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{holdups} BEGIN
  $answer{json_object(
    'throttled', (SELECT ($clock - 1 - empty_at) * refill < 1 FROM _queue_settings WHERE queue = NEW.queue),
    'stopping', json((SELECT json_group_array(task) FROM queue_locks WHERE queue = NEW.queue AND cancel))
  )};
  SELECT RAISE(IGNORE);
END;

-- The bindings, with the names that their collections and fields have now, and their triggers.
CREATE TRIGGER bindings BEFORE INSERT ON queue_queries WHEN NEW.op = $verb{bindings} BEGIN
  $answer{json_object(
    'bindings', json((
      SELECT json_group_array(json_array(queue, collection, _collections.name, json(spec), json((
        SELECT json_group_array(lower(value ->> 'name')) FROM json_each(_collections.fields)
      ))))
      FROM _queue_bindings bound LEFT JOIN _collections ON _collections.id = bound.collection
    )),
    'triggers', json((SELECT json_group_array(name) FROM sqlite_schema WHERE name GLOB '_queue_bound_*'))
  )};
  SELECT RAISE(IGNORE);
END;
