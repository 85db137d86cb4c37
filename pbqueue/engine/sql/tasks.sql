-- Queries about single tasks, and pages of them.

-- The tasks that `ids` names, null for a missing one, as many as fit into a megabyte.
CREATE QUERY show ON queue_queries, queue_lookups (ids, payloads) BEGIN
  $answer((
    SELECT json_object('clock', $clock, 'cascading', $has_backlog, 'tasks', json_group_array(json((
      SELECT json_object(
        'id', id, 'queue', queue, 'state', state, 'priority', priority, 'attempts', attempts,
        'stalls', stalls, 'keep', keep, 'key', $own_key, 'group', group_name, 'after', parents,
        'owner', owner, 'created', created, 'updated', updated, 'due', due, 'expires', expires,
        'failed', failed, 'failed_reason', failed_reason, 'errors', errors, 'result', result,
        'meta', meta_json, 'version', payload_version, 'run_by', run_by, 'run_started', run_started, 'run_ended', run_ended,
        'spawned_by', spawned_by, 'parked_on', parked_on, 'durable', durable,
        'tenant', nullif(tenant_name, $no_tenant), 'cost', $cost,
        'payload', iif(shown.payloads, coalesce(task || '', 'null'), NULL),
        'lock', (SELECT json_array(worker_id, created, progress, message, cancel) FROM queue_locks WHERE task = shown.wanted) || ''
      ) FROM queue_tasks WHERE id = shown.wanted
    ))))
    FROM (
      SELECT wanted, payloads, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
      FROM (
        SELECT value AS wanted, payloads, coalesce((
          SELECT asked.payloads * coalesce(octet_length(task), 0) + octet_length(result)
            + octet_length(failed_reason) + octet_length(parents)
          FROM queue_tasks WHERE id = item.value
        ), 0) AS size
        FROM (SELECT :payloads AS payloads LIMIT 1) asked, json_each(:ids) item
        LIMIT 500
      )
    ) shown
    WHERE before < $reply_bytes
  ));
END;

-- A page has the time, and lists [id, seconds in its state, reason, cursor]. A row's cursor holds the arguments
-- that ask for the rows after it.
CREATE MACRO page (rows) AS
  $answer((
    SELECT json_array($clock, json_group_array(json_array(id, $clock - $epoch(since), reason, json(cursor))))
    FROM (SELECT * FROM (:rows) LIMIT 250)
  ));

CREATE MACRO ready_rows (condition, sorting) AS SELECT * FROM (
  SELECT id, due AS since, '' AS reason,
    json_object('version', payload_version, 'priority', priority, 'place', CAST(line_place * $places_per_round AS INT), 'row', rowid) AS cursor
  FROM queue_tasks WHERE queue = NEW.queue AND state = 'ready' AND :condition
  ORDER BY :sorting LIMIT 250
);
CREATE MACRO by_priority AS priority DESC, line_place;
CREATE MACRO by_version AS payload_version, $by_priority;

-- In the order in which they will run. Each part follows the index from the cursor on.
CREATE QUERY ready_page (version = -1, priority = NULL, place = NULL, row = NULL) BEGIN
  $page(
    $ready_rows(payload_version = :version AND priority = :priority AND line_place = :place / $places_per_round AND rowid > :row, rowid)
    UNION ALL $ready_rows(payload_version = :version AND priority = :priority AND line_place > :place / $places_per_round, line_place)
    UNION ALL $ready_rows(payload_version = :version AND priority < :priority, $by_priority)
    UNION ALL $ready_rows(payload_version > :version, $by_version)
  );
END;

CREATE QUERY running_page (id = '') BEGIN
  $page((
    SELECT task AS id, created AS since, '' AS reason, json_object('id', task) AS cursor
    FROM queue_locks WHERE queue = NEW.queue AND task > :id ORDER BY task LIMIT 250
  ));
END;

CREATE QUERY parked_page (state, reasons, due = '', id = '') BEGIN
  $page((
    SELECT id, iif(failed = '', updated, failed) AS since, iif(:reasons, substr(failed_reason, 1, 4000), '') AS reason,
      json_object('due', due, 'id', id) AS cursor
    FROM queue_tasks WHERE queue = NEW.queue AND state = :state AND $parked AND (due, id) > (:due, :id)
    ORDER BY due, id LIMIT 250
  ));
END;

-- The tasks that wait for their next attempt.
CREATE MACRO retrying AS attempts > 0 AND state = 'scheduled' AND parked_on = '' AND failed_reason != '';

CREATE QUERY retrying_page (due = '', id = '') BEGIN
  $page((
    SELECT id, updated AS since, substr(failed_reason, 1, 4000) AS reason, json_object('due', due, 'id', id) AS cursor
    FROM queue_tasks WHERE queue = NEW.queue AND $retrying AND (due, id) > (:due, :id) ORDER BY due, id LIMIT 250
  ));
END;

-- `show`, for the first tasks of the page that the query `verb` gives with `params`.
CREATE QUERY show_first (verb, params, most, payloads) BEGIN
  INSERT INTO queue_queries (verb, id, queue, params) VALUES (:verb || '.' || $build, NEW.id || '+', NEW.queue, :params);

  INSERT INTO queue_queries (verb, id, params)
  SELECT 'show.' || $build, NEW.id, json_object('payloads', :payloads, 'ids', json_group_array($at('$[0]')))
  FROM json_each((SELECT reply FROM queue_queries WHERE id = NEW.id || '+'), '$[1]') item WHERE item.key < :most;

  DELETE FROM queue_queries WHERE id = NEW.id || '+';
END;
