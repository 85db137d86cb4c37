-- Status records: what the owner of a task may see of it.

-- A logged-in user pushes by creating a status record. Only the queue, the owner and the
-- payload are read, so no other field, present or future, can reach the task.
CREATE TRIGGER user_push BEFORE INSERT ON queue_status WHEN NEW.created != '' AND $active BEGIN
  -- SQLite reads 1,000 levels, so this allows 200. Far deeper JSON breaks PocketBase's own lists.
  SELECT RAISE(ABORT, 'the payload is nested too deeply')
  WHERE NOT json_valid(printf('%.800c', '[') || coalesce(NEW.task, 0) || printf('%.800c', ']'));

  SELECT RAISE(ABORT, 'this queue is closed to users, or the cap is reached')
  WHERE coalesce((SELECT user_cap FROM _queue_settings WHERE queue = NEW.queue), 0) <= (
    SELECT count(*) FROM (
      SELECT 1 FROM queue_status
      WHERE owner = NEW.owner AND queue = NEW.queue AND expires <= '' ORDER BY expires
    )
  );

  INSERT INTO queue_tasks (id, queue, task, state, owner, due, created, updated)
  VALUES (NEW.id, NEW.queue, NEW.task, 'ready', NEW.owner, $now, $now, $now);

  INSERT INTO queue_counts (id, queue, state, tasks) VALUES ('ready' || NEW.queue, NEW.queue, 'ready', 1)
  $add_to_count;

  INSERT INTO queue_status (id, queue, owner, state) VALUES (NEW.id, NEW.queue, NEW.owner, 'pending');
  SELECT RAISE(IGNORE);
END;

-- The engine leaves `created` empty, which tells its records from a user's.
CREATE TRIGGER status_made AFTER INSERT ON queue_status WHEN $active BEGIN
  UPDATE queue_status SET created = $now, updated = $now WHERE id = NEW.id;
END;

CREATE TRIGGER status_changed AFTER UPDATE OF version ON queue_status WHEN $active BEGIN
  INSERT INTO _queue_news VALUES (NEW.id, 0) ON CONFLICT DO UPDATE SET due = 0;
END;

-- An empty PATCH makes PocketBase send the record to its subscribers. The write itself
-- is dropped: it could undo a change made since PocketBase read the record.
CREATE TRIGGER status_announced BEFORE UPDATE OF owner ON queue_status WHEN $active BEGIN
  DELETE FROM _queue_news WHERE task = OLD.id AND NEW.version = OLD.version;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER status_deleted AFTER DELETE ON queue_status WHEN $active BEGIN
  DELETE FROM _queue_news WHERE task = OLD.id;
END;
