-- Bound records. A binding's trigger only writes to _queue_inbox, and upkeep turns the rows into tasks.

-- The ids of the tasks are numbered from `first`.
CREATE VERB admit_changes ON queue_commands (call TEXT, queue TEXT, first NUMBER, most NUMBER) BEGIN
  CALL admit_change (change => id, task => $new_id(:call, :first + row_number() OVER (ORDER BY id)))
  FROM (SELECT id FROM _queue_inbox WHERE queue = :queue ORDER BY id LIMIT :most);
END;

CREATE VERB admit_change ON queue_commands (change NUMBER, task TEXT) BEGIN
  CALL admit (
    task => :task, queue => queue, owner => coalesce(owner, ''), record => record, since => created,
    payload => json_object(
      'collection', coalesce((SELECT name FROM _collections WHERE id = inbox.collection), collection),
      'id', record,
      'action', action
    )
  ) FROM _queue_inbox inbox WHERE id = :change;

  DELETE FROM _queue_inbox WHERE id = :change;
END;

-- Does nothing. Its realtime event tells workers that the bindings have changed.
CREATE COMMAND rebind () BEGIN
END;

-- The bindings, with the names that their collections and fields have now, and their triggers.
CREATE QUERY bindings () BEGIN
  $answer(json_object(
    'bindings', json((
      SELECT json_group_array(json_array(queue, collection, _collections.name, json(spec), json((
        SELECT json_group_array(lower(json_extract(value, '$.name'))) FROM json_each(_collections.fields)
      ))))
      FROM _queue_bindings bound LEFT JOIN _collections ON _collections.id = bound.collection
    )),
    'triggers', json((SELECT json_group_array(name) FROM sqlite_schema WHERE name GLOB '_queue_bound_*'))
  ));
END;
