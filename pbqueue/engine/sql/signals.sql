-- Signals: values that are sent to a task, and kept until it receives them.

CREATE MACRO most_signals AS 10000;

-- Replies with the task's state, which is null if there is no such task, and with whether it has no room.
CREATE COMMAND send ON queue_admissions (task, name, value) BEGIN
  $reply(json_array($state_here(:task), $has_no_room(:task)));
  SELECT RAISE(IGNORE) WHERE coalesce($state_here(:task), 'succeeded') = 'succeeded' OR $has_no_room(:task);

  INSERT INTO _queue_signals (task, name, sent, value) VALUES (:task, :name, $clock, :value);
  $mark_durable(:task);

  -- The steps of later receives have a backslash and a number after the name.
  CALL unpark (task => :task) WHERE (SELECT 1 FROM _queue_steps WHERE $the_step(:task, :name) AND ended IS NULL) OR (
    SELECT 1 FROM _queue_steps
    WHERE task = :task AND name > :name || char(92) AND name < :name || char(93) AND ended IS NULL ORDER BY name
  );
END;

CREATE MACRO has_no_room (task) AS
  (SELECT 1 FROM _queue_signals WHERE task = :task ORDER BY name LIMIT 1 OFFSET $most_signals - 1) NOT NULL;

-- Give the wait `step` the first signal of a name, or end it if its time is up. Replies with the step.
-- With `misfit`, it first returns the signal that it had got at `misfit_at`, which is set aside with that reason.
CREATE QUERY receive ON queue_lookups (task, claim, step, name, timeout, misfit, misfit_at) BEGIN
  $fence(:claim, :task);
  $mark_durable(:task);

  INSERT INTO _queue_signals (task, name, sent, misfit, value)
  SELECT task, :name, ended, :misfit, value FROM _queue_steps WHERE $the_step(:task, :step) AND $is_misfit(:misfit_at);
  UPDATE _queue_steps SET ended = NULL, value = NULL WHERE $the_step(:task, :step) AND $is_misfit(:misfit_at);

  DELETE FROM _queue_steps WHERE $the_step(:task, :step) AND kind != 'receive';
  INSERT INTO _queue_steps (task, name, kind, started, until) VALUES (:task, :step, 'receive', $clock, $clock + :timeout)
  ON CONFLICT DO NOTHING;

  CALL end_receive (task => task, step => name, signal => (
    SELECT iif(sent > wait.until, NULL, id) FROM _queue_signals
    WHERE task = :task AND name = :name AND misfit IS NULL ORDER BY id LIMIT 1
  )) FROM _queue_steps wait WHERE $the_step(:task, :step) AND ended IS NULL;

  $answer((SELECT json_array(name, kind, value, started, ended, until) FROM _queue_steps WHERE $the_step(:task, :step)));
END;

CREATE MACRO is_misfit (at) AS abs(ended - :at) < 0.0005;

CREATE VERB end_receive ON queue_lookups (task TEXT, step TEXT, signal NUMBER) BEGIN
  REPLACE INTO _queue_steps (task, name, kind, started, ended, until, value)
  SELECT task, name, kind, started, $clock, until, (SELECT value FROM _queue_signals WHERE id = :signal)
  FROM _queue_steps WHERE $the_step(:task, :step) AND (:signal NOT NULL OR until <= $clock + 0.002);

  DELETE FROM _queue_signals WHERE id = :signal;
END;

-- The first of those that a task has not received, each as [name, when it was sent, why it did not fit].
CREATE QUERY signals (task) BEGIN
  $answer((
    SELECT json_group_array(json_array(name, sent, misfit))
    FROM (SELECT name, sent, misfit FROM _queue_signals WHERE task = :task ORDER BY name LIMIT 100)
  ));
END;
