-- The view queue_stats. It reads only collections, so that a snapshot of them imports anywhere.
SELECT
  counts.queue AS id,
  CAST(total(iif(counts.state IN $ended, 0, counts.tasks)) + coalesce(max(held.tasks), 0) AS INT) AS pending_tasks,
  CAST(total(iif(counts.state = 'failed', counts.tasks, 0)) AS INT) AS failed_tasks,
  CAST(total(iif(counts.state = 'ready', counts.tasks, 0)) AS INT) AS ready,
  CAST(coalesce(max(held.tasks), 0) AS INT) AS running,
  CAST(total(iif(counts.state = 'scheduled', counts.tasks, 0)) AS INT) AS scheduled,
  CAST(total(iif(counts.state = 'waiting', counts.tasks, 0)) AS INT) AS waiting,
  CAST(total(iif(counts.state = 'blocked', counts.tasks, 0)) AS INT) AS blocked,
  CAST(total(iif(counts.state = 'succeeded', counts.tasks, 0)) AS INT) AS succeeded,
  CAST(total(iif(counts.state = 'failed', counts.tasks, 0)) AS INT) AS failed,
  CAST(total(iif(counts.state = 'cancelled', counts.tasks, 0)) AS INT) AS cancelled,
  CAST(total(iif(counts.state = 'expired', counts.tasks, 0)) AS INT) AS expired,
  CAST($oldest_ready(counts.queue) AS REAL) AS oldest_ready
FROM queue_counts counts
LEFT JOIN (SELECT queue, count(*) AS tasks FROM queue_locks GROUP BY queue) held ON held.queue = counts.queue
WHERE counts.id = counts.state || counts.queue
GROUP BY counts.queue
