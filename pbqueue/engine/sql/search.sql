-- Finding tasks by what they hold. No index serves that, so it reads the table, a bounded part in each call.

-- Replies with the time, the `last` id of the whole search, the last of this part, and the first 250 matches in it.
-- `text` and `quoted` are GLOB patterns. Each match is [id, seconds in its state, reason].
CREATE QUERY search (
  after, last, states, reasons, key = NULL, group = NULL, tenant = NULL, owner = NULL, meta = NULL, text = NULL, quoted = NULL
) BEGIN
  $answer((
    SELECT json_array($clock, asked.last, asked.until, json((
      SELECT json_group_array(json_array(id, $clock - $epoch(since), reason)) FROM (
        SELECT id, iif(asked.reasons, substr(failed_reason, 1, 4000), '') AS reason,
          CASE WHEN failed != '' THEN failed WHEN state = 'ready' THEN due ELSE updated END AS since
        FROM queue_tasks found
        WHERE id > asked.after AND id <= asked.until AND NEW.queue IN ('', queue)
          AND (+state IN (SELECT value FROM json_each(:states)) OR asked.is_for_retrying AND $retrying)
          AND coalesce($own_key = asked.key, true) AND coalesce(group_name = asked.group_name, true)
          AND coalesce(tenant_name = asked.tenant, true) AND coalesce(owner = asked.owner, true)
          AND (asked.text IS NULL OR lower(task) GLOB asked.text OR asked.quoted != asked.text AND lower(task) GLOB asked.quoted)
          AND (asked.meta IS NULL OR meta_json != '' AND NOT EXISTS (
            SELECT key, value FROM json_each(asked.meta) EXCEPT SELECT key, value FROM json_each(found.meta_json)
          ))
        ORDER BY id LIMIT 250
      )
    )))
    FROM (
      SELECT :after AS after, coalesce(:last, (SELECT max(id) FROM queue_tasks), '') AS last, :reasons AS reasons,
        :states = '["retrying"]' AS is_for_retrying,
        :key AS key, :group AS group_name, :tenant AS tenant, :owner AS owner, :meta AS meta,
        :text AS text, :quoted AS quoted, (
          SELECT min(max(task_id), coalesce(:last, '~')) FROM (
            SELECT task_id, total(size) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before FROM (
              SELECT id AS task_id, octet_length(task) AS size FROM queue_tasks WHERE id > :after ORDER BY id LIMIT 5000
            )
          ) WHERE before < 20e6
        ) AS until
      LIMIT 1
    ) asked
  ));
END;
