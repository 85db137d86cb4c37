-- Bound records. A binding's trigger only writes to _queue_inbox, and upkeep turns the rows into tasks.

-- The bound collections that have lost a field which this queue watches. Their triggers cannot
-- tell which updates count, so they note all, and those are held until the next `bind`.
CREATE MACRO broken_bindings (queue) AS (
  SELECT bound.collection
  FROM _queue_bindings bound, _collections live, json_each(bound.spec, '$.changed') watched
  WHERE bound.queue = :queue AND live.id = bound.collection
    AND lower(watched.value) NOT IN (SELECT lower(json_extract(value, '$.name')) FROM json_each(live.fields))
);
CREATE MACRO must_be_held (queue) AS action = 'update' AND collection IN $broken_bindings(:queue);

-- The ids of the tasks are numbered from `first`.
CREATE VERB admit_changes ON queue_commands (call TEXT, queue TEXT, first NUMBER, most NUMBER) BEGIN
  CALL admit_change (
    change => id, task => $new_id(:call, :first + row_number() OVER (ORDER BY id)), hold => $must_be_held(:queue)
  ) FROM (SELECT id, action, collection FROM _queue_inbox WHERE queue = :queue ORDER BY id LIMIT :most);
END;

-- An option of the binding that made the change.
CREATE MACRO bound (path) AS
  (SELECT json_extract(spec, :path) FROM _queue_bindings WHERE queue = inbox.queue AND collection = inbox.collection);

CREATE VERB admit_change ON queue_commands (change NUMBER, task TEXT, hold NUMBER) BEGIN
  INSERT INTO _queue_held_changes (queue, collection, record, owner, tenant, changed_by, created)
  SELECT queue, collection, record, owner, tenant, changed_by, created FROM _queue_inbox WHERE :hold AND id = :change;

  CALL admit (
    task => :task, queue => queue, owner => coalesce(owner, ''), record => record, since => created,
    tenant => coalesce(tenant, ''), key => iif($bound('$.debounce'), collection || ':' || record, ''),
    debounce => coalesce($bound('$.debounce'), 0), max_wait => $bound('$.max_wait'),
    bound_record => json_array(collection, record, json(iif(changed_by = '', '[]', changed_by))) || '',
    payload => json_object(
      'collection', coalesce((SELECT name FROM _collections WHERE id = inbox.collection), collection),
      'id', record,
      'action', action
    )
  ) FROM _queue_inbox inbox WHERE NOT :hold AND id = :change;

  DELETE FROM _queue_inbox WHERE id = :change;
END;

-- This ends a batch in which a job has updated the record of its own event. The changes that were
-- noted since its report are that job's own, and must not start it again. `queues` lists those whose
-- jobs have changed the record one after the other, so that two queues cannot start each other for
-- ever. A binding that watches fields is spared that, since it rests once they do.
--
-- It is the one query that writes, since a command would cost four times as much.
CREATE QUERY skip_own_changes (report, collection, record, queues) BEGIN
  CALL skip_own_change (change => id, queues => :queues, job_queue => NEW.queue)
  FROM (
    SELECT * FROM _queue_inbox ORDER BY id DESC
    LIMIT max(0, coalesce((SELECT max(id) FROM _queue_inbox), 0) - coalesce((
      SELECT json_extract(reply, '$.last_change') FROM queue_reports WHERE id = :report
    ), 0))
  )
  WHERE action = 'update' AND record = :record AND collection = (SELECT id FROM _collections WHERE :collection IN (id, name));
END;

CREATE VERB skip_own_change ON queue_queries (change NUMBER, queues TEXT, job_queue TEXT) BEGIN
  DELETE FROM _queue_inbox WHERE id = :change AND (
    queue = :job_queue OR queue IN (SELECT value FROM json_each(:queues)) AND (
      SELECT json_array_length(spec, '$.changed') FROM _queue_bindings bound
      WHERE bound.queue = _queue_inbox.queue AND bound.collection = _queue_inbox.collection
    ) = 0
  );
  UPDATE _queue_inbox SET changed_by = :queues WHERE id = :change;
END;

-- By the names and the ids of the collections whose records have ids of their own kind.
CREATE MACRO id_patterns AS json((
  SELECT json_group_object(lower(alias.value), json_extract(field.value, '$.autogeneratePattern'))
  FROM _collections live, json_each(live.fields) field, json_each(json_array(live.name, live.id)) alias
  WHERE json_extract(field.value, '$.name') = 'id' AND json_extract(field.value, '$.autogeneratePattern') != '[a-z0-9]{15}'
));

CREATE QUERY id_patterns () BEGIN
  $answer($id_patterns);
END;

-- Does nothing. Its realtime event tells workers that the bindings have changed.
CREATE COMMAND rebind () BEGIN
END;

-- The bindings, with the names that their collections and fields have now, and their triggers.
CREATE QUERY bindings () BEGIN
  $answer(json_object(
    'bindings', json((
      SELECT json_group_array(json_object(
        'queue', queue, 'id', collection, 'name', _collections.name, 'spec', json(spec),
        'fields', json((SELECT json_group_array(lower(json_extract(value, '$.name'))) FROM json_each(_collections.fields))),
        'rules', json_array(listRule, viewRule),
        'has_limited_worker', EXISTS (
          SELECT 1 FROM _queue_workers known, json_each(info, '$.queues') taken
          WHERE taken.key = bound.queue AND json_extract(info, '$.is_limited')
        ),
        'holds_changes', EXISTS (SELECT 1 FROM _queue_held_changes WHERE queue = bound.queue AND collection = bound.collection),
        'is_backfilling', (SELECT done < until FROM _queue_backfills WHERE queue = bound.queue AND collection = bound.collection),
        'backfilled', (SELECT records FROM _queue_backfills WHERE queue = bound.queue AND collection = bound.collection)
      ))
      FROM _queue_bindings bound LEFT JOIN _collections ON _collections.id = bound.collection
    )),
    'triggers', json((SELECT json_group_array(name) FROM sqlite_schema WHERE name GLOB '_queue_bound_*'))
  ));
END;
