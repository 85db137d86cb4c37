-- Row triggers: what holds for every writer, PocketBase's dashboard included.
-- Pushes and exchanges compile most of these on every call, so they stay small.

-- Only PocketBase fills in `posted`, so this is a plain record from some other client.
-- In a copy of an ended task, `due` is when the original will be deleted.
CREATE TRIGGER task_posted AFTER INSERT ON queue_tasks WHEN NEW.posted != '' BEGIN
  UPDATE queue_tasks SET
    state = CASE WHEN failed != '' THEN 'failed' ELSE $runnable_in(NEW.queue, iif(state IN $ended, '', due)) END,
    due = CASE WHEN failed != '' THEN $after($default_ttl) WHEN state IN $ended THEN $now ELSE max(due, $now) END,
    expires = iif(failed != '', '', expires),
    line_place = $back_of_line(NEW.queue),
    group_name = '', parents = '', owner = '', errors = '', attempts = 0, stalls = 0,
    payload_version = 0, rate_cost = 0, tenant_name = '', meta_json = '', spawned_by = '', parked_on = '', durable = 0,
    bound_record = '', run_by = '', run_started = '', run_ended = failed
  WHERE id = NEW.id;

  $count_new_task(NEW.id);
END;

CREATE MACRO owned_fields (row) AS (
  :row.id, :row.queue, :row.state, :row.group_name, :row.parents, :row.waits_for, :row.owner, :row.errors,
  :row.line_place, :row.payload_version, :row.tenant_name, :row.meta_json, :row.spawned_by, :row.parked_on, :row.durable
);

-- The engine never sets `queue`, and PocketBase sets every column, perhaps from a stale read.
CREATE TRIGGER task_edited BEFORE UPDATE OF queue ON queue_tasks WHEN $owned_fields(NEW) != $owned_fields(OLD) BEGIN
  SELECT RAISE(ABORT, 'pbqueue owns this field');
END;

-- A client that saves a task as it has read it loses the tabs which mark unset fields.
CREATE TRIGGER task_rewritten AFTER UPDATE OF queue ON queue_tasks
WHEN instr(OLD.task, char(9)) AND json_valid(OLD.task) AND json_valid(NEW.task) AND json(NEW.task) = json(OLD.task) BEGIN
  UPDATE queue_tasks SET task = OLD.task WHERE id = NEW.id;
END;

CREATE TRIGGER task_postponed AFTER UPDATE OF queue ON queue_tasks WHEN NEW.state = 'ready' AND NEW.due > $now BEGIN
  UPDATE queue_tasks SET state = 'scheduled', updated = $now WHERE id = NEW.id;
  $check_cap(NEW.queue, NEW.tenant_name, true);
END;

-- Every transition sets `updated`, except a claim. That and `succeed` count all of their tasks at once.
CREATE TRIGGER task_moved AFTER UPDATE OF updated ON queue_tasks WHEN NEW.state NOT IN (OLD.state, 'succeeded') BEGIN
  UPDATE queue_counts SET tasks = tasks - 1 WHERE id = OLD.state || OLD.queue;

  INSERT INTO queue_counts (id, queue, state, tasks, last_place)
  SELECT NEW.state || NEW.queue, NEW.queue, NEW.state, 1, NEW.line_place WHERE NEW.state != 'running'
  $add_to_count;
END;

-- Of the engine's statements only `move` and `succeed` set this field, so pushes and exchanges do not compile it.
CREATE TRIGGER tenants_task_moved AFTER UPDATE OF failed ON queue_tasks WHEN NEW.tenant_name != '' AND NEW.state != OLD.state BEGIN
  $count_tenant(NEW.queue, NEW.tenant_name, (OLD.state IN $ended) - (NEW.state IN $ended));
  $check_cap(NEW.queue, NEW.tenant_name, OLD.state IN ('ready', 'running'));
END;

-- A plain task that is acknowledged leaves nothing to do.
CREATE TRIGGER task_deleted AFTER DELETE ON queue_tasks
WHEN OLD.state != 'running' OR OLD.keep OR OLD.durable OR OLD.group_name || OLD.owner || OLD.unique_key || OLD.tenant_name != '' BEGIN
  UPDATE _queue_tenants SET tasks = tasks - 1 WHERE OLD.tenant_name != '' AND OLD.state NOT IN $ended AND queue = OLD.queue AND tenant = OLD.tenant_name;
  $check_cap(OLD.queue, OLD.tenant_name, OLD.state IN ('ready', 'running'));

  SELECT RAISE(IGNORE) WHERE OLD.state = 'running' AND NOT (OLD.keep OR OLD.durable OR OLD.owner || OLD.unique_key != '')
    AND (OLD.group_name = '' OR NOT EXISTS (SELECT 1 FROM _queue_lines WHERE task = OLD.id));

  UPDATE queue_counts SET tasks = tasks - 1 WHERE id = OLD.state || OLD.queue;

  UPDATE _queue_keys SET until = iif((SELECT acknowledging FROM _queue_exchange), $clock + unique_for, 0)
  WHERE OLD.unique_key != '' AND task = OLD.id AND +until IS NULL;

  INSERT INTO _queue_follow_ups (queue, task, state)
  SELECT OLD.queue, OLD.id, iif(OLD.state = 'succeeded', 'succeeded', 'deleted')
  WHERE OLD.group_name || OLD.owner != '' AND OLD.state NOT IN $ended
    OR OLD.keep AND EXISTS (SELECT 1 FROM _queue_edges WHERE parent = OLD.id)
    OR EXISTS (SELECT 1 FROM _queue_joins WHERE child = OLD.id)
  UNION ALL
  SELECT OLD.queue, OLD.id, iif(OLD.state = 'succeeded' OR (SELECT acknowledging FROM _queue_exchange), 'run_succeeded', 'run_deleted')
  WHERE OLD.durable = 2;

  -- The hint and the range keep the planner on the index when its statistics say that the table is tiny.
  DELETE FROM _queue_steps WHERE OLD.durable = 1 AND unlikely(task = OLD.id) AND name BETWEEN '' AND x'ff';

  -- The task that spawned it may yet ask for its result.
  INSERT INTO _queue_steps (task, name, kind, started, value)
  SELECT id, $result_name(OLD.id), 'result', 0, OLD.result FROM queue_tasks WHERE OLD.state = 'succeeded' AND id = OLD.spawned_by
  ON CONFLICT DO NOTHING;
END;

-- A task is running exactly while it has a lock. A claim sees to that for all of its tasks at once.
-- A lock that someone else makes gets the default lease, and belongs to no claim.
CREATE TRIGGER lock_posted AFTER INSERT ON queue_locks WHEN NEW.id != NEW.task OR NEW.claim = '' BEGIN
  UPDATE queue_tasks SET state = iif(state = 'ready', 'running', RAISE(ABORT, 'the task is not ready')), updated = $now
  WHERE id = NEW.task;

  UPDATE queue_locks
  SET queue = $queue_of(NEW.task), lease = 30, expires = $after(30), claim = '', fallback = '' WHERE id = NEW.id;
END;

-- A lock is deleted in three ways.
-- 1. For a success, with `acknowledging` set. The task is deleted with it, unless it is kept.
-- 2. By `move` or PocketBase, once its task has stopped running. Nothing is left to do.
-- 3. By anyone else. That frees the task, but not from under a living worker: the npm package
--    `pocketbase-queue` takes every lock for stale.
CREATE TRIGGER lock_deleted AFTER DELETE ON queue_locks BEGIN
  DELETE FROM queue_tasks WHERE (SELECT acknowledging FROM _queue_exchange) = 1 AND id = OLD.task AND +state = 'running';
  SELECT RAISE(IGNORE) WHERE changes() > 0 OR (SELECT acknowledging FROM _queue_exchange);

  UPDATE queue_tasks
  SET state = iif(OLD.claim != '' AND OLD.expires > $now, RAISE(ABORT, 'the lease has not run out'), 'ready'), updated = $now
  WHERE id = OLD.task AND state = 'running';
END;

-- The value of `acknowledging` while all of the tasks are kept, which saves looking at each.
CREATE MACRO keeping AS 2;

CREATE TRIGGER lock_edited BEFORE UPDATE OF task ON queue_locks
WHEN (NEW.task, NEW.queue, NEW.claim, NEW.fallback) != (OLD.task, OLD.queue, OLD.claim, OLD.fallback) BEGIN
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
