-- Why :collection cannot be bound with these :fields, of which :owner and :tenant may be two.
WITH bound AS (SELECT * FROM _collections WHERE id = :collection OR lower(name) = lower(:collection)),
fields AS (SELECT value ->> 'name' AS name, value FROM json_each((SELECT fields FROM bound)))
SELECT 'The queue is not installed. The migration of `pbqueue import-schema --migration` must come first.' AS value
WHERE '_queue_inbox' NOT IN (SELECT name FROM sqlite_schema)

UNION ALL
SELECT 'There is no collection named ' || quote(:collection) || '. In migrations, the one that makes it must come first.'
WHERE NOT EXISTS (SELECT 1 FROM bound)

UNION ALL
SELECT name || ' is a view. Bind the collection that holds its records.' FROM bound WHERE type = 'view'

UNION ALL
SELECT bound.name || ' has no field ' || quote(field.value) || '. It has ' || (SELECT group_concat(name, ', ') FROM fields) || '.'
FROM bound, json_each(:fields) field WHERE field.value NOT IN (SELECT name FROM fields)

UNION ALL
SELECT 'owner must name a single relation or a text field with a user''s id.'
FROM fields WHERE name = :owner AND (value ->> 'type' NOT IN ('text', 'relation') OR value ->> 'maxSelect' > 1)

UNION ALL
SELECT 'tenant must name a text field, or a single relation or select.'
FROM fields WHERE name = :tenant AND (value ->> 'type' NOT IN ('text', 'email', 'relation', 'select') OR value ->> 'maxSelect' > 1)
