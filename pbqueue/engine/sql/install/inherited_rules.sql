-- A collection that an upgrade has added opens to those who were let in before: limited logins, if they
-- may report, and owners, if they may read their status records.
SELECT json_object('collection', json_object('id', id, 'createRule', writer, 'listRule', reader, 'viewRule', reader)) AS value
FROM (
  SELECT id, writer, CASE
    WHEN name != 'queue_output' THEN writer
    WHEN writer NOT NULL THEN writer || ' || (' || :owner || char(10) || ')'
    WHEN (SELECT listRule FROM _collections WHERE name = 'queue_status') NOT NULL THEN :owner
  END AS reader
  FROM _collections, (SELECT iif(instr(createRule, :account) = 1, :account, NULL) AS writer FROM _collections WHERE name = 'queue_reports')
  WHERE name IN (SELECT value FROM json_each(:added)) AND coalesce(createRule, listRule, viewRule) IS NULL
) WHERE coalesce(writer, reader) NOT NULL
