-- Why the collections cannot be installed: a message for each conflict with the application's own.
-- In :collections, `fields` maps names to types.
WITH wanted AS (
  SELECT value ->> 'id' AS id, value ->> 'name' AS name, value ->> 'type' AS type,
    value -> 'fields' AS fields, value -> 'adopts' AS adopts
  FROM json_each(:collections)
)
SELECT wanted.name || ' was renamed to ' || live.name || '. Rename it back.' AS value
FROM wanted JOIN _collections live USING (id) WHERE live.name != wanted.name

UNION ALL
SELECT 'Your app has a collection of its own named ' || live.name || ', a name that the queue needs. '
  || 'Rename it, or give the queue a PocketBase of its own.'
FROM wanted JOIN _collections live ON lower(live.name) = wanted.name WHERE NOT $is_ours

UNION ALL
SELECT 'Your app has a field of its own named ' || live.name || '.' || (own.value ->> 'name')
  || ', a name that the queue needs. Rename it.'
FROM wanted JOIN _collections live USING (name), json_each(live.fields) own, json_each(wanted.fields) field
WHERE lower(own.value ->> 'name') = field.key AND NOT (
  own.value ->> 'type' = field.value AND (
    own.value ->> 'system' OR field.key IN ('created', 'updated') OR field.key IN (SELECT value FROM json_each(wanted.adopts))
  )
)
