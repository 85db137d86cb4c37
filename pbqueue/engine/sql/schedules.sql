-- Schedules. Python reads the cron lines, and tells the server each next tick.

CREATE COMMAND save_schedules (schedules) BEGIN
  CALL save_schedule (queue => NEW.queue, **item.value) FROM $each(:schedules) item;
END;

-- Every worker saves its schedules as it starts, so an unchanged timing keeps its next tick.
CREATE VERB save_schedule ON queue_commands (
  queue TEXT, name TEXT, timing TEXT, next_at NUMBER, options TEXT, payload TEXT
) BEGIN
  INSERT INTO _queue_schedules (queue, name, timing, next_at, options, payload)
  VALUES (:queue, :name, :timing, :next_at, :options, :payload)
  ON CONFLICT DO UPDATE SET
    next_at = iif(timing = excluded.timing, next_at, excluded.next_at),
    timing = excluded.timing, options = excluded.options, payload = excluded.payload;
END;

CREATE COMMAND unschedule (name) BEGIN
  DELETE FROM _queue_schedules WHERE queue = NEW.queue AND name = :name;
  $reply(changes());
END;

CREATE MACRO schedule AS json_array(queue, name, json(timing), next_at);
CREATE MACRO schedules (rows) AS (SELECT json_array($clock, json_group_array($schedule)) FROM (SELECT * :rows));

-- Replies with the queue's next schedules.
CREATE COMMAND advance_schedules (schedules) BEGIN
  CALL advance_schedule (task => $new_id(NEW.id, item.key), queue => NEW.queue, **item.value)
  FROM $each(:schedules) item;

  $reply($schedules(FROM _queue_schedules WHERE queue = NEW.queue ORDER BY next_at LIMIT 100));
END;

-- A compare-and-set: of all the workers that try, one makes the task. With no tick, it only corrects the time.
CREATE VERB advance_schedule ON queue_commands (
  task TEXT, queue TEXT, name TEXT, was NUMBER, next_at NUMBER, tick NUMBER = NULL
) BEGIN
  SELECT RAISE(IGNORE) WHERE :tick > $clock;
  UPDATE _queue_schedules SET next_at = :next_at WHERE queue = :queue AND name = :name AND next_at = :was;
  SELECT RAISE(IGNORE) WHERE changes() = 0;

  CALL admit (task => :task, queue => queue, payload => payload, tick => :tick, **options)
  FROM _queue_schedules WHERE :tick NOT NULL AND queue = :queue AND name = :name;
END;

CREATE MACRO by_name AS queue, name;

-- A page of all schedules, from the one after this queue and name.
CREATE QUERY schedules (queue, name) BEGIN
  $answer($schedules(FROM _queue_schedules WHERE (queue, name) > (:queue, :name) ORDER BY $by_name LIMIT 250));
END;
