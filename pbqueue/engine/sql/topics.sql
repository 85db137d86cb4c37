-- Topics: one publish, and a copy of the task for each subscribed queue.

CREATE COMMAND subscribe (topic, keep) BEGIN
  INSERT INTO _queue_subscriptions (topic, queue, keep) VALUES (:topic, NEW.queue, :keep)
  ON CONFLICT DO UPDATE SET keep = excluded.keep;
END;

CREATE COMMAND unsubscribe (topic) BEGIN
  DELETE FROM _queue_subscriptions WHERE topic = :topic AND queue = NEW.queue;
  $reply(changes());
END;

CREATE QUERY subscribers (topic) BEGIN
  $answer((SELECT json_group_array(queue) FROM _queue_subscriptions WHERE topic = :topic));
END;

CREATE MACRO copies (topic) AS (
  SELECT $new_id(NEW.id, row_number() OVER (ORDER BY queue)) AS id, queue, keep
  FROM _queue_subscriptions WHERE topic = :topic
);

-- `options` holds arguments of `admit`. Replies with the id of each new task, by queue.
CREATE COMMAND publish ON queue_admissions (topic, payload, keep, options) BEGIN
  CALL admit (task => id, queue => queue, payload => :payload, keep => keep OR :keep, **:options)
  FROM $copies(:topic);

  $reply((SELECT json_group_object(queue, id) FROM $copies(:topic) copy WHERE $state_of(copy.id) NOT NULL));
END;
