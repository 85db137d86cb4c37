-- Deleting what has outlived its time. A round of sweeps goes through queue_counts a page at a time.

CREATE MACRO page_of_counts (after) AS (SELECT * FROM queue_counts WHERE id > :after ORDER BY id LIMIT 250);

-- A receipt outlives the longest time for which a client repeats a call.
CREATE MACRO receipt_ttl AS 900;

-- Replies with where the next page starts, null at the round's end, and when this page is next due.
CREATE COMMAND sweep (after) BEGIN
  CALL sweep_tasks (queue => queue, state => state, most => $share) FROM $page_of_counts(:after) counts
  WHERE state IN $ended AND tasks > 0 AND $first_due(counts.queue, counts.state) <= $now;

  CALL sweep_the_rest () WHERE :after = '';
  CALL sweep_schedules () WHERE :after = '';
  CALL correct_times () WHERE :after = '';

  $reply((
    SELECT json_object('clock', $clock, 'next', iif(count(*) = 250, max(id), NULL), 'due_at', min(
      coalesce($epoch(min(iif(state IN $ended, $first_due(counts.queue, counts.state), NULL))), $never),
      coalesce($epoch((SELECT expires FROM queue_status WHERE expires != '' ORDER BY expires LIMIT 1)), $never),
      $receipts_due_at(queue_pushes), $receipts_due_at(queue_reports), $receipts_due_at(queue_commands),
      $receipts_due_at(queue_admissions), $receipts_due_at(queue_varied_pushes),
      coalesce((SELECT until + 600 FROM _queue_keys WHERE until NOT NULL ORDER BY until LIMIT 1), $never),
      coalesce((SELECT 0 FROM _queue_tenants WHERE tasks = 0 ORDER BY queue LIMIT 1), $never)
    )) FROM $page_of_counts(:after) counts
  ));
END;

CREATE VERB sweep_tasks ON queue_commands (queue TEXT, state TEXT, most NUMBER) BEGIN
  CALL sweep_task (task => id) FROM queue_tasks
  WHERE queue = :queue AND state = :state AND $parked AND due <= $now ORDER BY due LIMIT :most;
END;

-- A result that a dependent may still read is kept for another hour, and a spawned task as long as its parent.
CREATE VERB sweep_task ON queue_commands (task TEXT) BEGIN
  UPDATE queue_tasks SET due = $after(3600) WHERE id = :task AND state = 'succeeded' AND EXISTS (
    SELECT 1 FROM _queue_edges edge
    WHERE parent = :task AND $state_of(edge.child) NOT IN ('succeeded', 'cancelled', 'expired')
  );
  UPDATE queue_tasks SET due = $after(86400)
  WHERE id = :task AND due <= $now AND $state_of((SELECT spawned_by FROM queue_tasks WHERE id = :task)) NOT NULL;
  DELETE FROM queue_tasks WHERE id = :task AND due <= $now;
END;

-- A sweep leaves a receipt too, so it waits until it can take ten minutes' worth.
CREATE MACRO receipts_due_at (calls) AS
  coalesce($epoch((SELECT created FROM :calls ORDER BY rowid LIMIT 1)) + $receipt_ttl + 600, $never);

-- A receipt from the future was made before the clock was corrected.
CREATE MACRO old_receipts (calls) AS
  FROM (SELECT id, created FROM :calls ORDER BY rowid LIMIT 1000)
  WHERE created NOT BETWEEN $after(-$receipt_ttl) AND $after($receipt_ttl);

CREATE VERB sweep_the_rest ON queue_commands () BEGIN
  CALL sweep_row (status => id) FROM queue_status WHERE expires != '' AND expires <= $now ORDER BY expires LIMIT 250;
  CALL sweep_row (push => id) $old_receipts(queue_pushes);
  CALL sweep_row (varied_push => id) $old_receipts(queue_varied_pushes);
  CALL sweep_row (report => id) $old_receipts(queue_reports);
  CALL sweep_row (admission => id) $old_receipts(queue_admissions);
  CALL sweep_row (command => id) $old_receipts(queue_commands);

  CALL sweep_row (key => rowid) FROM _queue_keys WHERE until <= $clock ORDER BY until LIMIT 1000;
  CALL sweep_row (tenant => rowid) FROM _queue_tenants WHERE tasks = 0 ORDER BY queue LIMIT 1000;

  DELETE FROM queue_limited_exchanges WHERE created < $after(-86400);
  DELETE FROM queue_queries WHERE $is_old_reply;
  DELETE FROM queue_lookups WHERE $is_old_reply;
  DELETE FROM queue_exchanges WHERE created < $after(-86400);
  DELETE FROM _queue_workers WHERE seen < $clock - 86400;
  DELETE FROM _queue_run_times WHERE minute BETWEEN 0 AND min(unixepoch() / 60 - 1441, 30 + (SELECT min(minute) FROM _queue_run_times));
  DELETE FROM _queue_minutes WHERE minute > 0
    AND minute < min(unixepoch() / 60 - 1440, 30 + (SELECT min(minute) FROM _queue_minutes WHERE minute > 0));
END;

-- One at a time, since deleting a range scans a table whose statistics say that it is tiny.
CREATE VERB sweep_row ON queue_commands (
  status TEXT = '', push TEXT = '', varied_push TEXT = '', report TEXT = '', admission TEXT = '', command TEXT = '',
  key NUMBER = 0, tenant NUMBER = 0
) BEGIN
  DELETE FROM queue_status WHERE :status != '' AND id = :status;
  DELETE FROM queue_pushes WHERE :push != '' AND id = :push;
  DELETE FROM queue_varied_pushes WHERE :varied_push != '' AND id = :varied_push;
  DELETE FROM queue_reports WHERE :report != '' AND id = :report;
  DELETE FROM queue_admissions WHERE :admission != '' AND id = :admission;
  DELETE FROM _queue_keys WHERE rowid = :key;
  DELETE FROM _queue_tenants WHERE rowid = :tenant;
  DELETE FROM queue_commands WHERE :command != '' AND id = :command;
END;

-- If the clock was ahead and has been set back, some stored times are later than they can be.
-- A rate corrects itself at its next claim, and workers correct the schedules.
CREATE VERB correct_times ON queue_commands () BEGIN
  UPDATE queue_locks SET expires = $after(lease) WHERE expires > $after(lease + 1);

  UPDATE _queue_settings SET paused_until = paused_until - (paused_at - $clock), paused_at = $clock
  WHERE paused_at > $clock;
  INSERT INTO _queue_wakeups (queue) SELECT '' WHERE changes() > 0 ON CONFLICT DO NOTHING;

  UPDATE _queue_limits SET paused_until = paused_until - (paused_at - $clock), paused_at = $clock WHERE paused_at > $clock;
  UPDATE _queue_members SET served_at = $clock, waits_until = NULL WHERE served_at > $clock;
  UPDATE _queue_workers SET seen = $clock WHERE seen > $clock;
  UPDATE queue_exchanges SET created = $now WHERE created > $now;
END;
