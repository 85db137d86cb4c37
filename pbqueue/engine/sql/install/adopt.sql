-- Runs in the switch. It takes over the rows that were written without the triggers, by the npm
-- package `pocketbase-queue` or after an import that brought only the collections.

UPDATE queue_tasks SET
  state = iif(failed != '', 'failed', $runnable(due)),
  due = iif(failed != '', $after($default_ttl), max(due, created))
WHERE $parked AND state NOT IN ('scheduled', 'waiting', 'blocked') AND state NOT IN $ended;

DELETE FROM queue_locks WHERE queue = '' OR $state_of(queue_locks.task) IS NOT 'running';
UPDATE queue_tasks SET state = 'ready' WHERE state = 'running' AND id NOT IN (SELECT task FROM queue_locks);

UPDATE queue_counts SET tasks = 0;
INSERT INTO queue_counts (id, queue, state, tasks, last_place)
SELECT 'ready' || queue, queue, 'ready', count(*), max(line_place) FROM queue_tasks WHERE state = 'ready' GROUP BY queue
UNION ALL SELECT state || queue, queue, state, count(*), 0 FROM queue_tasks WHERE $parked GROUP BY queue, state
$add_to_count;

$mark_open_queues;

INSERT INTO _queue_follow_ups (queue, task, state)
SELECT queue, task, 'deleted' FROM _queue_lines WHERE $state_of(_queue_lines.task) IS NULL;

DELETE FROM queue_exchanges WHERE me = '';
DELETE FROM queue_reports WHERE me = '';
DELETE FROM queue_commands WHERE me = '';
DELETE FROM queue_queries;
