-- These triggers of format 1 do not ask which build is active.
DROP TRIGGER IF EXISTS _queue_task_posted;
DROP TRIGGER IF EXISTS _queue_task_edited;
DROP TRIGGER IF EXISTS _queue_task_moved;
DROP TRIGGER IF EXISTS _queue_task_deleted;
DROP TRIGGER IF EXISTS _queue_locked;
DROP TRIGGER IF EXISTS _queue_unlocked;
DROP TRIGGER IF EXISTS _queue_lock_edited;
DROP TRIGGER IF EXISTS _queue_count_edited;
DROP TRIGGER IF EXISTS _queue_count_deleted;

-- Its tasks all have place 0, and so stay ahead of newer ones, in the order of their rows.

INSERT INTO _queue_follow_ups (queue, task, state)
SELECT '', task, state FROM _queue_ended_parents
UNION ALL SELECT '', task, iif(state = 'succeeded', state, 'deleted') FROM _queue_deleted;

INSERT INTO _queue_status_updates (task, due) SELECT task, 0 FROM _queue_news;

-- The milliseconds in base 36, as a call's id begins.
UPDATE _queue_engine SET first_call = (
  WITH RECURSIVE digits (rest, text) AS (
    SELECT CAST(unixepoch('subsec') * 1000 AS INT) + 50, ''
    UNION ALL
    SELECT rest / 36, substr('0123456789abcdefghijklmnopqrstuvwxyz', rest % 36 + 1, 1) || text FROM digits WHERE rest
  )
  SELECT text FROM digits WHERE NOT rest
) WHERE version = 1;
