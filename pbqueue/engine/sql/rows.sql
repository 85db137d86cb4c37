-- Row triggers: what holds for every writer, PocketBase's dashboard included.
-- Pushes and exchanges compile most of these on every call, so they stay small.
-- An upgrade replaces them in one request, together with the switch of builds.

-- Only PocketBase fills in `posted`, so this is a plain record from some other client.
-- In a copy of an ended task, `due` is when the original will be deleted.
CREATE TRIGGER task_posted AFTER INSERT ON queue_tasks WHEN NEW.posted != '' BEGIN
  UPDATE queue_tasks SET
    state = CASE WHEN failed != '' THEN 'failed' WHEN state IN $ended THEN 'ready' ELSE $runnable{due} END,
    due = CASE WHEN failed != '' THEN $after{$default_ttl} WHEN state IN $ended THEN $now ELSE max(due, $now) END,
    expires = iif(failed != '', '', expires),
    group_name = '', parents = '', owner = '', errors = '', attempts = 0, stalls = 0
  WHERE id = NEW.id;

  INSERT INTO queue_counts (id, queue, state, tasks)
  SELECT state || queue, queue, state, 1 FROM queue_tasks WHERE id = NEW.id
  $add_to_count;
END;

-- The engine never sets `queue`, and PocketBase sets every column, perhaps from a stale read.
CREATE TRIGGER task_edited BEFORE UPDATE OF queue ON queue_tasks
WHEN (NEW.id, NEW.queue, NEW.state, NEW.group_name, NEW.parents, NEW.waits_for, NEW.owner, NEW.errors)
  != (OLD.id, OLD.queue, OLD.state, OLD.group_name, OLD.parents, OLD.waits_for, OLD.owner, OLD.errors)
BEGIN
  SELECT RAISE(ABORT, 'pbqueue owns this field');
END;

-- Every transition sets `updated`, except those between ready and running.
CREATE TRIGGER task_moved AFTER UPDATE OF updated ON queue_tasks WHEN NEW.state != OLD.state BEGIN
  INSERT INTO queue_counts (id, queue, state, tasks) VALUES
    ($counted{OLD.state} || OLD.queue, OLD.queue, $counted{OLD.state}, -1),
    (NEW.state || NEW.queue, NEW.queue, NEW.state, 1)
  $add_to_count;
END;

CREATE TRIGGER task_deleted AFTER DELETE ON queue_tasks BEGIN
  UPDATE queue_counts SET tasks = tasks - 1 WHERE id = $counted{OLD.state} || OLD.queue;

  INSERT INTO _queue_deleted (task, state) SELECT OLD.id, OLD.state
  WHERE OLD.group_name || OLD.owner != '' AND OLD.state NOT IN $ended
    OR OLD.keep AND EXISTS (SELECT 1 FROM _queue_edges WHERE parent = OLD.id);
END;

CREATE TRIGGER locked AFTER INSERT ON queue_locks BEGIN
  UPDATE queue_tasks SET state = iif(state = 'ready', 'running', RAISE(ABORT, 'not ready'))
  WHERE id = NEW.task;

  -- A lock that no worker of ours took gets the default lease.
  UPDATE queue_locks
  SET queue = (SELECT queue FROM queue_tasks WHERE id = NEW.task), expires = $after{30}, fallback = '', done = 0
  WHERE NEW.id != NEW.task AND id = NEW.id;
END;

CREATE TRIGGER unlocked AFTER DELETE ON queue_locks BEGIN
  DELETE FROM queue_tasks WHERE OLD.done AND id = OLD.task;
  UPDATE queue_tasks SET state = 'ready' WHERE NOT OLD.done AND id = OLD.task AND state = 'running';
END;

CREATE TRIGGER lock_edited BEFORE UPDATE OF task ON queue_locks
WHEN (NEW.task, NEW.queue, NEW.claim, NEW.done, NEW.fallback) != (OLD.task, OLD.queue, OLD.claim, OLD.done, OLD.fallback)
BEGIN
  SELECT RAISE(ABORT, 'pbqueue owns this field');
END;

CREATE TRIGGER count_edited BEFORE UPDATE OF queue ON queue_counts BEGIN
  SELECT RAISE(ABORT, 'pbqueue owns this record');
END;

-- A record that someone made by hand has another id, and counts for nothing.
CREATE TRIGGER count_deleted BEFORE DELETE ON queue_counts
WHEN OLD.tasks != 0 AND OLD.id = OLD.state || OLD.queue BEGIN
  SELECT RAISE(ABORT, 'pbqueue owns this record');
END;
