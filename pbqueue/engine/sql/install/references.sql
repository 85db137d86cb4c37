-- Why the queue cannot be removed: a message for each of the application's references to it.
-- PocketBase itself lets a rule lose the collection that it names.
WITH ours AS $installed(:collections),
theirs AS (
  SELECT name, fields, lower(' ' || coalesce(options ->> 'viewQuery', '') || ' ') AS query,
    lower(concat_ws(' ', '', listRule, viewRule, createRule, updateRule, deleteRule,
      options ->> 'authRule', options ->> 'manageRule', options ->> '$.mfa.rule', '')) AS rules
  FROM _collections WHERE id NOT IN (SELECT id FROM ours)
),
found AS (
  SELECT theirs.name AS own, ours.name, CASE
    WHEN ours.id IN (SELECT value ->> 'collectionId' FROM json_each(theirs.fields)) THEN 'a relation'
    WHEN query GLOB '*[^a-z0-9_]' || word.value || '[^a-z0-9_]*' THEN 'its query'
    WHEN rules || ' ' GLOB '*@collection.' || word.value || '[^a-z0-9_]*'
      OR ' ' || rules GLOB '*[^a-z0-9_]' || word.value || '_via_*' THEN 'an API rule'
  END AS place
  FROM theirs, ours, json_each(json_array(lower(ours.name), lower(ours.id))) word
)
SELECT 'Your collection ' || own || ' refers to ' || name || ' in ' || place || '. Remove that reference first.' AS value
FROM found WHERE place NOT NULL
