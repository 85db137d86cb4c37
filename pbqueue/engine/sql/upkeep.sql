-- Upkeep: all that happens because time has passed, or follows from an earlier change.
-- Anyone may call it, at any time. It takes one bounded step, which the queues share.

-- Whether the time of a task is up, in any queue. Only one that is kept can be a parent.
CREATE MACRO any_expired (kept) AS (
  SELECT expires FROM queue_tasks WHERE $expiring AND keep = :kept AND expires <= $now ORDER BY expires LIMIT 1
) NOT NULL;

-- Whether some end, in any queue, has yet to reach the tasks that wait for it.
CREATE MACRO is_cascading AS (EXISTS (SELECT 1 FROM _queue_follow_ups) OR $any_expired(1));

-- Whether upkeep has work that is not only some idle queue's own concern.
CREATE MACRO has_backlog AS ($is_cascading OR $any_expired(0) OR EXISTS (SELECT 1 FROM _queue_inbox));

-- When a queue's counts stop being true unless upkeep runs. A parent may be in any queue.
CREATE MACRO counts_true_until (queue) AS iif(
  $count_of(:queue, 'blocked') > 0 AND $is_cascading
    OR $count_of(:queue, 'waiting') + $count_of(:queue, 'scheduled') > 0 AND EXISTS (SELECT 1 FROM _queue_follow_ups WHERE queue IN (:queue, '')),
  0, coalesce($epoch($first_expiry(:queue)), $never)
);

-- When a queue next needs upkeep. Until then, every task that can run is in the state 'ready'.
CREATE MACRO upkeep_at (queue) AS min(
  $counts_true_until(:queue),
  iif(EXISTS (SELECT 1 FROM _queue_inbox WHERE queue = :queue), 0, $never),
  coalesce($epoch($first_due(:queue, 'scheduled')), $never)
);

-- The first queues that have rows in a table, each found with one step through its index.
CREATE MACRO queues_in (table) AS (
  WITH RECURSIVE names (queue) AS (
    SELECT (SELECT queue FROM :table ORDER BY queue LIMIT 1)
    UNION ALL
    SELECT (SELECT queue FROM :table WHERE queue > names.queue ORDER BY queue LIMIT 1)
    FROM names WHERE queue NOT NULL LIMIT 50
  )
  SELECT queue FROM names WHERE queue NOT NULL
);

-- Each selected queue's part of a step, in tasks.
CREATE MACRO share AS max(5, 250 / count(*) OVER ());

-- One statement moves so many more in the same time.
CREATE MACRO at_once (tasks) AS 8 * :tasks;

-- `queues` names up to 50 that the caller cares about. Delayed tasks become ready only in those.
CREATE COMMAND upkeep (queues, reap = false) BEGIN
  CALL reap () WHERE :reap;

  CALL expire (queue => value, most => $share) FROM json_each(:queues) item WHERE $first_expiry(item.value) <= $now;
  CALL expire_anywhere (kept => value) FROM json_each('[1, 0]');

  CALL follow_up_round (until => total_changes() + 2000)
  FROM json_each('[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20]')
  WHERE EXISTS (SELECT 1 FROM _queue_follow_ups);

  CALL admit_changes (call => NEW.id, queue => queue, most => $share, first => row_number() OVER () * $share)
  FROM (
    SELECT queue FROM $queues_in(_queue_inbox)
    UNION SELECT value FROM json_each(:queues) WHERE EXISTS (SELECT 1 FROM _queue_inbox WHERE queue = value)
  );

  CALL promote (queue => value, most => $share)
  FROM json_each(:queues) item WHERE $first_due(item.value, 'scheduled') <= $now;

  CALL reply_to_upkeep (call => NEW.id, queues => :queues);
END;

CREATE VERB reply_to_upkeep ON queue_commands (call TEXT, queues TEXT) BEGIN
  UPDATE queue_commands SET reply = json_object(
    'clock', $clock,
    'reap_at', $epoch((SELECT max(expires) FROM queue_locks WHERE overdue)),
    'cascading', EXISTS (SELECT 1 FROM _queue_follow_ups),
    'uncounted', json((
      SELECT json_group_array(value) FROM json_each(:queues) item WHERE $counts_true_until(item.value) <= $clock
    )),
    'unfinished', json((
      SELECT json_group_array(value) FROM json_each(:queues) item WHERE $upkeep_at(item.value) <= $clock
    ))
  ) WHERE id = :call;
END;

CREATE VERB promote ON queue_commands (queue TEXT, most NUMBER) BEGIN
  INSERT INTO queue_tasks (rowid, id) SELECT rowid, '' $due_tasks(:queue) LIMIT iif($first_place(:queue) IS NULL, $at_once(:most), 0)
  ON CONFLICT DO UPDATE SET state = 'ready', parked_on = '', line_place = $back_of_line(queue_tasks.queue), updated = (SELECT $now);
  $wake(:queue);

  CALL enter_line (
    task => id, queue => queue, tenant => iif(tenant_name = '', $no_tenant, tenant_name), version => payload_version, priority => priority
  ) $due_tasks(:queue) LIMIT iif($first_place(:queue) IS NULL, 0, :most);
END;

CREATE MACRO due_tasks (queue) AS
  FROM queue_tasks WHERE queue = :queue AND state = 'scheduled' AND $parked AND due <= $now ORDER BY due;

CREATE VERB expire ON queue_commands (queue TEXT, most NUMBER) BEGIN
  $expire(queue = :queue) ORDER BY expires LIMIT :most;
END;

CREATE VERB expire_anywhere ON queue_commands (kept NUMBER) BEGIN
  $expire(keep = :kept) ORDER BY expires LIMIT 250;
END;
