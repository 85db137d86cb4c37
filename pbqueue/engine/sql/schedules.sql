-- Schedules. Python reads the cron lines, and tells the server each next tick.

-- A schedule is for the workers that declare it, and so stops with the last of them. One that
-- `save_schedules` has stored, or that has no declaration, is for all. These read a row of _queue_schedules.
CREATE MACRO declarations AS FROM _queue_declarations WHERE queue = _queue_schedules.queue AND name = _queue_schedules.name;
CREATE MACRO is_for (worker) AS (SELECT max(worker IN ('', :worker)) $declarations) IS NOT 0;
CREATE MACRO stopped_at AS (SELECT max(coalesce(stopped, $never)) $declarations);

CREATE MACRO no_tick_yet AS -1;

-- `worker` is '' for `save_schedules`. It no longer declares those in `withdrawn`.
CREATE COMMAND save_schedules (schedules, worker = '', withdrawn = '[]') BEGIN
  CALL save_schedule (queue => NEW.queue, worker => :worker, **item.value) FROM $each(:schedules) item;

  UPDATE OR REPLACE _queue_declarations SET worker = 'withdrawn', stopped = $clock
  WHERE queue = NEW.queue AND worker = :worker AND name IN (SELECT value FROM json_each(:withdrawn));
END;

-- Every worker saves its schedules as it starts, so an unchanged timing keeps its next tick.
CREATE VERB save_schedule ON queue_commands (
  queue TEXT, name TEXT, worker TEXT, timing TEXT, next_at NUMBER, options TEXT, payload TEXT
) BEGIN
  INSERT INTO _queue_schedules (queue, name, timing, next_at, options, payload)
  VALUES (:queue, :name, :timing, :next_at, :options, :payload)
  ON CONFLICT DO UPDATE SET
    next_at = iif(timing = excluded.timing AND next_at != $no_tick_yet, next_at, excluded.next_at),
    timing = excluded.timing, options = excluded.options, payload = excluded.payload;

  DELETE FROM _queue_declarations WHERE queue = :queue AND name = :name AND worker != '' AND worker NOT IN $live_workers;
  REPLACE INTO _queue_declarations (queue, name, worker, timing, options, payload)
  VALUES (:queue, :name, :worker, :timing, :options, :payload);
END;

-- A stopped schedule is no longer listed. It stays for a day, so a worker that returns misses no tick.
CREATE VERB stop_schedules ON queue_commands () BEGIN
  UPDATE _queue_declarations SET stopped = iif(stopped IS NULL, $clock, NULL)
  WHERE worker != '' AND iif(
    worker IN $live_workers, stopped NOT NULL,
    stopped IS NULL AND queue IN (
      SELECT key FROM _queue_workers known, json_each(info, '$.queues') WHERE known.id IN $live_workers
    )
  );

  -- After a rollback, the definition of a worker that still runs is back. It sets the next tick.
  UPDATE _queue_schedules SET (next_at, timing, options, payload) = (
    SELECT iif(timing = _queue_schedules.timing, next_at, $no_tick_yet), timing, options, payload
    $declarations AND stopped IS NULL ORDER BY rowid DESC LIMIT 1
  ) WHERE (queue, name) IN (SELECT queue, name FROM _queue_declarations WHERE stopped = $clock) AND $stopped_at = $never;
END;

CREATE VERB sweep_schedules ON queue_commands () BEGIN
  DELETE FROM _queue_schedules WHERE $stopped_at < $clock - 86400;
  DELETE FROM _queue_declarations WHERE stopped NOT NULL AND (queue, name) NOT IN (SELECT queue, name FROM _queue_schedules);
END;

CREATE COMMAND unschedule (name) BEGIN
  DELETE FROM _queue_schedules WHERE queue = NEW.queue AND name = :name;
  $reply(changes());
  DELETE FROM _queue_declarations WHERE queue = NEW.queue AND name = :name;
END;

CREATE MACRO schedule AS json_array(queue, name, json(timing), next_at);
CREATE MACRO schedules (rows) AS (SELECT json_array($clock, json_group_array($schedule)) FROM (SELECT * :rows));

-- Replies with the queue's next schedules.
CREATE COMMAND advance_schedules (schedules, worker = '') BEGIN
  CALL advance_schedule (task => $new_id(NEW.id, item.key), queue => NEW.queue, **item.value)
  FROM $each(:schedules) item;

  $reply($schedules(FROM _queue_schedules WHERE queue = NEW.queue AND $is_for(:worker) ORDER BY next_at LIMIT 100));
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
  $answer($schedules(
    FROM _queue_schedules WHERE (queue, name) > (:queue, :name) AND coalesce($stopped_at, $never) = $never
    ORDER BY $by_name LIMIT 250
  ));
END;
