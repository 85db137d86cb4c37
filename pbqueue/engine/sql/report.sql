-- A worker's news about the tasks that it holds: renewals, notes and outcomes.
-- Each names its claim, and counts only while that claim holds the lock.

CREATE TRIGGER report BEFORE INSERT ON queue_reports WHEN NEW.op = 'report' AND $active BEGIN
  INSERT INTO queue_reports (id, me, engine, created, reply)
  SELECT NEW.id, NEW.id, $version, $now, json_group_array(key)
  FROM json_each(NEW.args, '$.outcomes') item
  WHERE value ->> 'claim' IS NOT (SELECT claim FROM queue_locks WHERE task = item.value ->> 'task');

  -- In a batch with record changes, a refused outcome must roll all of them back.
  SELECT RAISE(ABORT, 'the lease is lost') FROM queue_reports
  WHERE id = NEW.id AND reply != '[]' AND NEW.args ->> 'strict';

  UPDATE queue_locks SET expires = $after{lease}, overdue = false
  WHERE NEW.args -> 'renew' != '[]' AND claim IN (SELECT value FROM json_each(NEW.args, '$.renew'));

  INSERT INTO queue_reports (op, task, args)
  SELECT $verb{note}, value ->> 'task', value FROM json_each(NEW.args, '$.notes') item
  WHERE value ->> 'claim' = (SELECT claim FROM queue_locks WHERE task = item.value ->> 'task');

  INSERT INTO queue_reports (op, task, args)
  SELECT $verb{settle}, value ->> 'task', value FROM json_each(NEW.args, '$.outcomes') item
  WHERE value ->> 'claim' = (SELECT claim FROM queue_locks WHERE task = item.value ->> 'task');

  UPDATE queue_reports SET reply = json_object(
    'refused', json(reply),
    'held', json((
      SELECT json_group_array(json_array(claim, task, cancel)) FROM queue_locks
      WHERE NEW.args -> 'renew' != '[]'
        AND claim IN (SELECT value FROM json_each(NEW.args, '$.renew'))
    )),
    $errands
  ) WHERE id = NEW.id;
  DELETE FROM _queue_rings;
  $lend_news;

  SELECT RAISE(IGNORE);
END;

-- Progress, or a fallback: the outcome that applies if the worker is never heard from again.
CREATE TRIGGER note BEFORE INSERT ON queue_reports WHEN NEW.op = $verb{note} BEGIN
  UPDATE queue_locks SET
    progress = coalesce(NEW.args ->> 'progress', progress),
    message = coalesce(NEW.args ->> 'message', message),
    fallback = coalesce(NEW.args ->> 'fallback', fallback)
  WHERE task = NEW.task;

  UPDATE queue_status SET
    state = 'running',
    progress = NEW.args ->> 'progress',
    message = NEW.args ->> 'message',
    version = version + 1,
    updated = $now
  WHERE id = NEW.task AND NEW.args ->> 'progress' NOT NULL;

  SELECT RAISE(IGNORE);
END;

-- End a job. `wait` is the delay before the task runs again, or how long an ended task
-- is kept. A request to cancel overrules every outcome but success.
CREATE TRIGGER settle BEFORE INSERT ON queue_reports WHEN NEW.op = $verb{settle} BEGIN
  INSERT INTO queue_reports (op, task, state, due, args)
  SELECT $verb{move}, task, iif(overruled, 'cancelled', NEW.args ->> 'state'),
    iif(overruled, '', coalesce($after{NEW.args ->> 'wait'}, '')),
    iif(overruled, json_insert(NEW.args, '$.reason', 'It was cancelled as it ran.'), NEW.args)
  FROM (
    SELECT task, cancel AND NEW.args ->> 'state' NOT IN ('succeeded', 'cancelled') AS overruled
    FROM queue_locks WHERE task = NEW.task
  );
  SELECT RAISE(IGNORE);
END;
