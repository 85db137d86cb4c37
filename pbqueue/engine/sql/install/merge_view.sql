-- What to import so that the server has the view :collection, if it differs.
SELECT json_object(
  'label', iif(live.id IS NULL, 'create ', 'update ') || (spec ->> 'name'),
  'collection', json_set(spec, '$.id', coalesce(live.id, spec ->> 'id'))
) AS value
FROM (SELECT :collection AS spec) LEFT JOIN _collections live ON live.name = spec ->> 'name'
WHERE live.options ->> 'viewQuery' IS NOT spec ->> 'viewQuery'
