-- Format 1 claimed by an index that an upgrade keeps until the switch. It goes in SQL,
-- since an import would build all of the collection's other indexes again.
SELECT json_object('sql',
  'DROP INDEX IF EXISTS queue_tasks_ready;UPDATE _collections SET indexes = '
  || quote(json_remove(live.indexes, listed.fullkey) || '') || ' WHERE name = ''queue_tasks'';'
) AS value
FROM _collections live, json_each(live.indexes) listed
WHERE live.name = 'queue_tasks' AND $index_name($plain(listed.value)) = 'createindexqueue_tasks_ready'
