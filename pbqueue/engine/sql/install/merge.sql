-- What to import so that the server has :collection, if it differs. The user's own fields and
-- indexes stay, as do the ids of ours: a field with a new id would lose its data.
WITH wanted AS (SELECT :collection AS spec),
live AS (SELECT * FROM _collections, wanted WHERE name = spec ->> 'name'),
live_fields AS (SELECT value, lower(value ->> 'name') AS name FROM json_each((SELECT fields FROM live))),
-- A relation names its target here, whose id may be the npm package's. All of ours are `system`, which :collection leaves out.
our_fields AS (
  SELECT value ->> 'name' AS name, json_remove(json_replace(json_set(value, '$.system', json('true')), '$.collectionId', coalesce(
    (SELECT id FROM _collections WHERE name = value ->> 'target'), value ->> 'collectionId'
  )), '$.target') AS value
  FROM wanted, json_each(spec, '$.fields')
),
fields AS (
  SELECT old.value AS old, json_patch(old.value, coalesce(new.value, '{}')) AS value
  FROM live_fields old LEFT JOIN our_fields new USING (name)
  UNION ALL SELECT '{}', value FROM our_fields WHERE name NOT IN (SELECT name FROM live_fields)
),
live_indexes AS (SELECT value, $plain(value) AS plain FROM json_each((SELECT indexes FROM live))),
our_indexes AS (SELECT value, $plain(value) AS plain FROM wanted, json_each(spec, '$.indexes')),
-- PocketBase refuses two indexes that differ only in name.
indexes AS (
  SELECT value FROM live_indexes old WHERE NOT EXISTS (
    SELECT 1 FROM our_indexes new
    WHERE $index_name(old.plain) = $index_name(new.plain) OR $index_shape(old.plain) = $index_shape(new.plain)
  )
  UNION ALL SELECT value FROM our_indexes
)
SELECT json_object(
  'label', iif(EXISTS (SELECT 1 FROM live), 'update ', 'create ') || (spec ->> 'name'),
  'collection', json_set(
    spec, '$.id', coalesce((SELECT id FROM live), spec ->> 'id'),
    '$.fields', json((SELECT json_group_array(json(value)) FROM fields)),
    '$.indexes', json((SELECT json_group_array(value) FROM indexes))
  )
) AS value
FROM wanted
WHERE EXISTS (SELECT 1 FROM fields WHERE json(old) != json(value))
  OR EXISTS (SELECT plain FROM our_indexes EXCEPT SELECT plain FROM live_indexes)
