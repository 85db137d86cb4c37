-- The statements that remove our collections. Through the API, automigrate would write files
-- that fail on a fresh server.
SELECT json_object('label', name, 'sql',
  'DROP ' || iif(type = 'view', 'VIEW', 'TABLE') || ' IF EXISTS `' || name || '`;'
  || 'DELETE FROM _collections WHERE name = ' || quote(name) || ';'
) AS value
FROM $installed(:collections)
