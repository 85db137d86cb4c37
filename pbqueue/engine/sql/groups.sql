-- Groups. _queue_lines lists each group's unfinished tasks. The first is its head, and the rest are 'waiting'.

-- Only an empty group gives place 1.
CREATE MACRO join_group (task, queue, group) AS
  INSERT INTO _queue_lines (queue, name, place, task)
  SELECT :queue, :group, 1 + coalesce((SELECT max(place) FROM _queue_lines WHERE queue = :queue AND name = :group), 0), :task
  WHERE :group != '';

-- For a task that has just joined.
CREATE MACRO is_behind_in_group (task) AS (SELECT place FROM _queue_lines WHERE task = :task) > 1;

CREATE MACRO is_first_in_group (task) AS NOT EXISTS (
  SELECT 1 FROM _queue_lines own WHERE task = :task
    AND place > (SELECT min(place) FROM _queue_lines WHERE queue = own.queue AND name = own.name)
);

-- When a group's head leaves, the next task takes its place.
CREATE VERB leave_group ON queue_reports (task TEXT, queue TEXT, group TEXT, place NUMBER) BEGIN
  DELETE FROM _queue_lines WHERE task = :task;

  UPDATE queue_tasks
  SET state = $runnable_in(:queue, due), due = max(due, $now), line_place = $back_of_line(:queue), updated = $now
  WHERE state = 'waiting' AND id = (
    SELECT iif(place > :place, task, NULL) FROM _queue_lines
    WHERE queue = :queue AND name = :group ORDER BY place LIMIT 1
  );

  INSERT INTO _queue_wakeups (queue) SELECT :queue WHERE changes() > 0 ON CONFLICT DO NOTHING;
END;
