-- Format 1 had indexes that an upgrade keeps until the switch. They go in SQL, since an import
-- would build all of the collection's other indexes again.
WITH listed AS (
  SELECT value, $index_name($plain(value)) IN ('createindexqueue_tasks_ready', 'createindexqueue_tasks_expiring') AS retired
  FROM json_each((SELECT indexes FROM _collections WHERE name = 'queue_tasks'))
)
SELECT json_object('sql',
  'DROP INDEX IF EXISTS queue_tasks_ready;DROP INDEX IF EXISTS queue_tasks_expiring;UPDATE _collections SET indexes = '
  || quote((SELECT json_group_array(value) FROM listed WHERE NOT retired) || '') || ' WHERE name = ''queue_tasks'';'
) AS value
WHERE EXISTS (SELECT 1 FROM listed WHERE retired)
