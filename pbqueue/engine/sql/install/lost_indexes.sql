-- A collection goes on listing an index that was dropped in SQL, so an import would skip it.
SELECT json_object('label', 'restore the index ' || ours.value, 'sql', listed.value) AS value
FROM json_each(:names) ours, _collections live, json_each(live.indexes) listed
WHERE $index_name($plain(listed.value)) = 'createindex' || ours.value
  AND ours.value NOT IN (SELECT name FROM sqlite_schema)
