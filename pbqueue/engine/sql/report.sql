-- What a worker says about the tasks that it holds: renewals, notes and outcomes.
-- Each names its claim, and counts only while that claim holds the lock.

CREATE MACRO holds (claim, task) AS :claim IS (SELECT claim FROM queue_locks WHERE task = :task);

-- Replies with [claim, task, whether it is asked to stop] for each lock that the claims still have.
CREATE CALL renew ON queue_reports (claims) BEGIN
  UPDATE queue_locks SET expires = $after(lease), overdue = false
  WHERE claim IN (SELECT value FROM json_each(:claims));

  INSERT INTO queue_reports (id, me, engine, created, reply)
  SELECT NEW.id, NEW.id, $version, $now, json_group_array(json_array(claim, task, cancel))
  FROM queue_locks WHERE claim IN (SELECT value FROM json_each(:claims));
END;

-- Replies with [task, claim] for each outcome whose claim had lost its lock.
CREATE CALL report ON queue_reports (notes, successes, outcomes, run_times, in_batch = false) BEGIN
  INSERT INTO queue_reports (id, me, engine, created, reply) VALUES (NEW.id, NEW.id, $version, $now, '[]');

  $add_run_times(:run_times);
  CALL note (**item.value) FROM $each(:notes) item;
  CALL settle_successes (call => NEW.id, **item.value) FROM $each(:successes) item;
  CALL settle (call => NEW.id, **item.value) FROM $each(:outcomes) item;

  -- In a batch with record changes, a refused outcome must roll all of them back.
  SELECT RAISE(ABORT, 'the lease is lost') FROM queue_reports WHERE id = NEW.id AND reply != '[]' AND :in_batch;

  UPDATE queue_reports SET reply = json_object(
    'refused', json(reply), 'notifications', $notifications, 'last_change', (SELECT max(id) FROM _queue_inbox)
  ) WHERE id = NEW.id;
  $notifications_sent;
END;

-- How a job that has started is going. `fallback` is the outcome that applies if its worker is never
-- heard from again, and '' withdraws one.
CREATE VERB note ON queue_reports (
  task TEXT, claim TEXT, progress NUMBER = NULL, message TEXT = NULL, fallback TEXT = NULL, started NUMBER = 0
) BEGIN
  SELECT RAISE(IGNORE) WHERE NOT $holds(:claim, :task);

  UPDATE queue_locks SET
    progress = coalesce(:progress, progress),
    message = coalesce(:message, message),
    fallback = coalesce(:fallback, fallback)
  WHERE task = :task;

  UPDATE queue_tasks SET expires = '' WHERE :started AND id = :task;

  UPDATE queue_status
  SET state = 'running', progress = :progress, message = :message, version = version + 1, updated = $now
  WHERE :progress NOT NULL AND id = :task;
END;

CREATE VERB refuse ON queue_reports (call TEXT, task TEXT, claim TEXT) BEGIN
  UPDATE queue_reports SET reply = json_insert(reply, '$[#]', json_array(:task, :claim)) WHERE id = :call;
END;

-- End a job that has not succeeded. `wait` is the delay before the task runs again, or how long an ended task is kept.
-- `unstarted` says that its handler was never called. The other arguments are those of `move`.
CREATE VERB settle ON queue_reports (
  task TEXT, claim TEXT, state TEXT, wait NUMBER = NULL, unstarted NUMBER = 0,
  started NUMBER = 0, attempts NUMBER = NULL, stalls NUMBER = NULL, priority NUMBER = NULL,
  reason TEXT = NULL, summary TEXT = NULL, error_type TEXT = '', public TEXT = NULL,
  parked_on TEXT = '', call TEXT = ''
) BEGIN
  CALL refuse (call => :call, task => :task, claim => :claim) WHERE NOT $holds(:claim, :task);
  SELECT RAISE(IGNORE) WHERE NOT $holds(:claim, :task);

  $refund_token(
    (SELECT queue FROM queue_locks WHERE :unstarted AND task = :task),
    (SELECT $epoch(created) FROM queue_locks WHERE task = :task)
  );

  -- A request to cancel overrules the outcome.
  CALL move (
    task => :task,
    state => CASE WHEN overruled THEN 'cancelled' WHEN is_woken THEN 'ready' ELSE :state END,
    due => CASE WHEN cancel = $and_delete THEN $now WHEN NOT overruled THEN $after(iif(is_woken, 0, :wait)) END,
    parked_on => iif(overruled OR is_woken, '', :parked_on),
    reason => coalesce(:reason, iif(overruled, 'It was cancelled as it ran.', NULL)),
    run_started => iif(:unstarted, NULL, created), run_by => iif(:unstarted, '', worker_id),
    started => :started, attempts => :attempts, stalls => :stalls, priority => :priority,
    summary => :summary, error_type => :error_type, public => :public
  )
  FROM (
    SELECT created, worker_id, cancel, cancel AND :state != 'cancelled' AS overruled,
      woken AND :parked_on != '' AS is_woken
    FROM queue_locks WHERE task = :task
  );
END;
