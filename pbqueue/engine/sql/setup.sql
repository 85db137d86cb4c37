-- All that was set up on this server by hand, for engine/install/setup.py. Each item is
-- [kind, name, second name, value]. Collections go by name, since their ids differ between servers.

CREATE MACRO name_of (collection) AS (SELECT name FROM _collections WHERE id = :collection);

CREATE QUERY setup () BEGIN
  $answer((
    SELECT json_group_array(json(item)) FROM (
      SELECT json_array('limit', queue, 'max_running', json_array(max_running)) AS item FROM _queue_settings WHERE max_running NOT NULL

      UNION ALL
      SELECT json_array('limit', queue, 'rate', json_array(rate, refill, burst)) FROM _queue_settings WHERE rate NOT NULL

      UNION ALL
      SELECT json_array('limit', queue, 'tenant_max_running', json_array(tenant_max_running))
      FROM _queue_settings WHERE tenant_max_running NOT NULL

      UNION ALL
      SELECT json_array('limit', queue, 'limit', json_array(limit_name)) FROM _queue_members

      UNION ALL
      SELECT json_array('shared_limit', name, 'max_running', json_array(max_running)) FROM _queue_limits WHERE max_running NOT NULL

      UNION ALL
      SELECT json_array('shared_limit', name, 'rate', json_array(rate, refill, burst, amount, period)) FROM _queue_limits WHERE rate NOT NULL

      UNION ALL
      SELECT json_array('users', queue, '', json_object('collection', $name_of(user_collection), 'cap', user_cap))
      FROM _queue_settings WHERE user_cap AND $name_of(user_collection) NOT NULL

      UNION ALL
      SELECT json_array('binding', queue, $name_of(collection), json_remove(spec, '$.stamp', '$.backfill', '$.collection'))
      FROM _queue_bindings WHERE $name_of(collection) NOT NULL

      UNION ALL
      SELECT json_array('subscription', queue, topic, json_object('keep', keep)) FROM _queue_subscriptions

      UNION ALL
      SELECT json_array('schedule', queue, name, json_object('timing', timing || '', 'options', options || '', 'payload', payload || ''))
      FROM _queue_schedules WHERE $is_for('')
    )
  ));
END;
