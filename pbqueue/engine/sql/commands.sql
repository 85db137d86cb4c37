-- Commands: the calls that are rare enough to share one collection.
-- A command runs the verb that `op` names. A verb is a trigger that takes a row as its
-- arguments and ends with RAISE(IGNORE), so inserting many rows is a loop that reaches
-- each task by its id. No table statistics can turn that into a scan.

CREATE TRIGGER command BEFORE INSERT ON queue_commands
WHEN NEW.op != '' AND instr(NEW.op, '.') = 0 AND $active BEGIN
  INSERT INTO queue_commands (id, me, engine, queue, created, reply)
  VALUES (NEW.id, NEW.id, $version, NEW.queue, $now, 'null');

  INSERT INTO queue_commands (op, id, queue, payload, args)
  VALUES (NEW.op || '.$build', NEW.id, NEW.queue, NEW.payload, NEW.args);

  UPDATE queue_commands SET reply = json_object('value', json(reply), $errands) WHERE id = NEW.id;
  DELETE FROM _queue_rings;
  $lend_news;

  SELECT RAISE(IGNORE);
END;

-- Cancel tasks. A running one is asked to stop. Replies with how many had not ended.
-- Like retry and purge, it passes over the tasks of other queues, unless the queue is ''.
CREATE TRIGGER cancel BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{cancel} BEGIN
  UPDATE queue_commands SET reply = (
    SELECT count(*) FROM json_each(NEW.args, '$.ids') item WHERE $state_here{item.value} NOT IN $ended
  ) WHERE id = NEW.id;

  UPDATE queue_locks SET cancel = true
  WHERE task IN (SELECT value FROM json_each(NEW.args, '$.ids')) AND NEW.queue IN ('', queue);

  INSERT INTO queue_reports (op, task, state, args)
  SELECT $verb{move}, value, 'cancelled', json_object('reason', 'It was cancelled before it started.')
  FROM json_each(NEW.args, '$.ids') item
  WHERE $state_here{item.value} IN ('ready', 'scheduled', 'waiting', 'blocked');

  SELECT RAISE(IGNORE);
END;

-- Give failed tasks a fresh start. `args` maps ids to delays. Replies with how many got one.
CREATE TRIGGER retry BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{retry} BEGIN
  UPDATE queue_commands SET reply = 0 WHERE id = NEW.id;

  INSERT INTO queue_commands (op, id, task, queue, args, payload)
  SELECT $verb{revive}, NEW.id, key, (SELECT queue FROM queue_tasks WHERE id = item.key), $after{value},
    (SELECT unique_key FROM queue_tasks WHERE id = item.key)
  FROM json_each(NEW.args) item WHERE $state_here{item.key} = 'failed';

  SELECT RAISE(IGNORE);
END;

-- `args` is when to run, and `payload` the task's key, which a newer task may hold by now.
CREATE TRIGGER revive BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{revive} BEGIN
  $expire{id = $key_holder{NEW.payload}};
  SELECT RAISE(IGNORE) WHERE NEW.payload != '' AND $key_holder{NEW.payload} NOT NULL;

  INSERT INTO queue_commands (op, task, queue, args)
  SELECT $verb{line_up}, id, queue, group_name FROM queue_tasks WHERE id = NEW.task AND group_name != '';

  INSERT INTO queue_reports (op, task, state, due, args) VALUES (
    $verb{move}, NEW.task,
    iif((SELECT place FROM _queue_lines WHERE task = NEW.task) > 1, 'waiting', $runnable{NEW.args}),
    NEW.args, json_object('attempts', 0, 'stalls', 0, 'reason', '')
  );

  UPDATE queue_commands SET reply = reply + 1 WHERE id = NEW.id;
  SELECT RAISE(IGNORE);
END;

-- Delete those of the tasks that are still in the given state. Replies with their number.
CREATE TRIGGER purge BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{purge} BEGIN
  UPDATE queue_commands SET reply = (
    SELECT json_group_array(value) FROM json_each(NEW.args, '$.ids') item
    WHERE $state_here{item.value} = (SELECT nullif(NEW.args ->> 'state', 'running'))
  ) WHERE id = NEW.id;

  INSERT INTO queue_commands (op, task)
  SELECT $verb{remove}, value FROM json_each((SELECT reply FROM queue_commands WHERE id = NEW.id));

  UPDATE queue_commands SET reply = json_array_length(reply) WHERE id = NEW.id;
  SELECT RAISE(IGNORE);
END;

CREATE TRIGGER remove BEFORE INSERT ON queue_commands WHEN NEW.op = $verb{remove} BEGIN
  DELETE FROM queue_tasks WHERE id = NEW.task;
  SELECT RAISE(IGNORE);
END;
