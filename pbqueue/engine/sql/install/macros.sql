-- For the queries in this folder, where `wanted` is a collection of ours and `live` one of the server's.

-- Under another id, a collection is the queue's only if it has the fields that the npm package gives it.
CREATE MACRO is_ours AS (live.type = wanted.type AND (
  live.id = wanted.id OR live.name = wanted.name AND wanted.adopts != '[]' AND NOT EXISTS (
    SELECT value FROM json_each(wanted.adopts) EXCEPT SELECT value ->> 'name' FROM json_each(live.fields)
  )
));

-- Our collections on this server, renamed or not, with the last to be made first.
CREATE MACRO installed (collections) AS (
  SELECT live.id, live.name, live.type FROM _collections live, (
    SELECT key, value ->> 'id' AS id, value ->> 'name' AS name, value ->> 'type' AS type, value -> 'adopts' AS adopts
    FROM json_each(:collections)
  ) wanted WHERE $is_ours ORDER BY wanted.key DESC
);

-- An index's statement without its quotes and spaces, its name, and all but its name.
CREATE MACRO plain (sql) AS lower(replace(replace(replace(replace(:sql, '`', ''), '"', ''), ' ', ''), char(10), ''));
CREATE MACRO index_name (plain) AS replace(replace(substr(:plain, 1, instr(:plain, 'onqueue_') - 1), 'unique', ''), 'ifnotexists', '');
CREATE MACRO index_shape (plain) AS (:plain LIKE 'createunique%') || substr(:plain, instr(:plain, '('));

CREATE MACRO mark_open_queues AS
  REPLACE INTO queue_counts (id, queue, state, users)
  SELECT 'open:' || queue, queue, 'open', user_collection FROM _queue_settings WHERE user_cap;
