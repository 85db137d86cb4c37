-- Runs in one transaction with the switch: take over the rows that were written without them,
-- by the npm package `pocketbase-queue` or after an import that brought only the collections.

UPDATE queue_tasks SET
  state = iif(failed != '', 'failed', $runnable{due}),
  due = iif(failed != '', $after{$default_ttl}, max(due, created))
WHERE state NOT IN ('ready', 'running', 'scheduled', 'waiting', 'blocked') AND state NOT IN $ended;

DELETE FROM queue_locks WHERE queue = '';
UPDATE queue_tasks SET state = 'ready'
WHERE state = 'running' AND id NOT IN (SELECT task FROM queue_locks);

UPDATE queue_counts SET tasks = 0;
INSERT INTO queue_counts (id, queue, state, tasks)
SELECT $counted{state} || queue, queue, $counted{state}, count(*) FROM queue_tasks WHERE true
GROUP BY 1
$add_to_count;

REPLACE INTO queue_counts (id, queue, state)
SELECT 'open:' || queue, queue, 'open' FROM _queue_settings WHERE user_cap;

INSERT INTO _queue_deleted (task, state)
SELECT task, 'waiting' FROM _queue_lines WHERE $state_of{_queue_lines.task} IS NULL;

DELETE FROM queue_pushes WHERE me = '';
DELETE FROM queue_exchanges WHERE me = '';
DELETE FROM queue_reports WHERE me = '';
DELETE FROM queue_commands WHERE me = '';
DELETE FROM queue_queries WHERE me = '';
