-- For tests: let time pass for the scheduled tasks of some queues, until the first of them is due.
-- All move by as much, so they keep their order. Replies with whether there were any.

CREATE COMMAND fast_forward (queues) BEGIN
  $reply(false);

  CALL skip_time (call => NEW.id, queues => :queues, seconds => max(0, $epoch(first) - $clock) + 0.01)
  FROM (SELECT min($first_due(item.value, 'scheduled')) AS first FROM json_each(:queues) item) WHERE first NOT NULL;
END;

CREATE VERB skip_time ON queue_commands (call TEXT, queues TEXT, seconds NUMBER) BEGIN
  CALL skip_queue_time (queue => value, seconds => :seconds) FROM json_each(:queues);
  UPDATE queue_commands SET reply = true WHERE id = :call;
END;

CREATE VERB skip_queue_time ON queue_commands (queue TEXT, seconds NUMBER) BEGIN
  CALL skip_task_time (task => id, seconds => :seconds)
  FROM queue_tasks WHERE queue = :queue AND state = 'scheduled' AND $parked ORDER BY due;
END;

CREATE VERB skip_task_time ON queue_commands (task TEXT, seconds NUMBER) BEGIN
  UPDATE queue_tasks SET due = $date($epoch(due) - :seconds) WHERE id = :task;

  CALL skip_step_time (step => rowid, seconds => :seconds)
  FROM _queue_steps WHERE task = :task AND ended IS NULL AND until NOT NULL ORDER BY name;
END;

CREATE VERB skip_step_time ON queue_commands (step NUMBER, seconds NUMBER) BEGIN
  UPDATE _queue_steps SET until = until - :seconds WHERE rowid = :step;
END;
