-- Status records: what the owner of a task may see of it.

-- An ended record is left alone when its task is deleted, and a pending one while it stays pending.
CREATE VERB update_status ON queue_reports (task TEXT, state TEXT, result TEXT = NULL, public TEXT = NULL, parked_on TEXT = '') BEGIN
  UPDATE queue_status SET
    state = iif(:state IN $ended, :state, 'pending'),
    progress = CASE WHEN :state = 'succeeded' THEN 1 WHEN :state IN $ended OR :parked_on != '' THEN progress ELSE 0 END,
    result = $exact(:result),
    error = iif(:state = 'failed', coalesce(:public, 'The task failed.'), ''),
    expires = iif(:state IN $ended, $after($default_ttl), ''),
    version = version + 1,
    updated = $now
  WHERE id = :task AND iif(:state IN $ended, state NOT IN $ended, state != 'pending');
END;

-- A logged-in user pushes by creating a status record. Only the queue, the owner and the
-- payload are read, so no other field, present or future, can reach the task.
-- A refusal's text reaches no client, but PocketBase does name the field of a unique constraint.
CREATE TRIGGER user_push BEFORE INSERT ON queue_status WHEN NEW.created != '' BEGIN
  -- SQLite reads 1,000 levels, so this allows 200. Far deeper JSON breaks PocketBase's own lists.
  SELECT RAISE(ABORT, 'nested too deeply; unique constraint failed: queue_status.task')
  WHERE NOT json_valid(printf('%.800c', '[') || coalesce(NEW.task, 0) || printf('%.800c', ']'));

  -- A worker would take it for a change of whatever record it names.
  SELECT RAISE(ABORT, 'a record event; unique constraint failed: queue_status.task')
  FROM _queue_bindings, json_each(NEW.task) field WHERE queue = NEW.queue AND field.key = 'collection';

  SELECT RAISE(ABORT, 'the cap is reached; unique constraint failed: queue_status.owner')
  WHERE coalesce((SELECT user_cap FROM _queue_settings WHERE queue = NEW.queue), 0) <= (
    SELECT count(*) FROM (
      SELECT 1 FROM queue_status WHERE owner = NEW.owner AND queue = NEW.queue AND expires <= '' ORDER BY expires
    )
  );

  INSERT INTO queue_tasks (id, queue, task, state, owner, line_place, due, created, updated)
  VALUES (NEW.id, NEW.queue, NEW.task, $ready_in(NEW.queue), NEW.owner, $back_of_line(NEW.queue), $now, $now, $now);
  $count_new_task(NEW.id);

  INSERT INTO queue_status (id, queue, owner, state) VALUES (NEW.id, NEW.queue, NEW.owner, 'pending');
  SELECT RAISE(IGNORE);
END;

-- The engine leaves `created` empty, which tells its records from a user's.
CREATE TRIGGER status_made AFTER INSERT ON queue_status BEGIN
  UPDATE queue_status SET created = $now, updated = $now WHERE id = NEW.id;
END;

CREATE TRIGGER status_changed AFTER UPDATE OF version ON queue_status BEGIN
  INSERT INTO _queue_status_updates (task, due) VALUES (NEW.id, 0) ON CONFLICT DO UPDATE SET due = 0;
END;

-- An empty PATCH makes PocketBase send the record to its subscribers. The write itself
-- is dropped: it could undo a change made since PocketBase read the record.
CREATE TRIGGER status_sent BEFORE UPDATE OF owner ON queue_status BEGIN
  DELETE FROM _queue_status_updates WHERE task = OLD.id AND NEW.version = OLD.version;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER status_deleted AFTER DELETE ON queue_status BEGIN
  DELETE FROM _queue_status_updates WHERE task = OLD.id;
END;

-- Open a queue to the members of an auth collection. With no cap, close it.
CREATE COMMAND allow_users (collection, cap) BEGIN
  INSERT INTO _queue_settings (queue, user_collection, user_cap) VALUES (NEW.queue, :collection, :cap)
  ON CONFLICT DO UPDATE SET user_collection = excluded.user_collection, user_cap = excluded.user_cap;

  -- The create rule of queue_status asks for this record. A copy of the collections has the
  -- rule without the triggers, and must refuse users. Under this id, it counts for nothing.
  DELETE FROM queue_counts WHERE id = 'open:' || NEW.queue;
  INSERT INTO queue_counts (id, queue, state, users) SELECT 'open:' || NEW.queue, NEW.queue, 'open', :collection WHERE :cap;
END;

-- For each queue that users may push to, the id of their collection.
CREATE QUERY open_queues () BEGIN
  $answer((SELECT json_group_object(queue, user_collection) FROM _queue_settings WHERE user_cap));
END;
