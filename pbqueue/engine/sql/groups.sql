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

CREATE MACRO has_groups (queue) AS EXISTS (SELECT 1 FROM _queue_lines WHERE queue = :queue);

-- The keys of `tasks` leave their groups. When a head leaves, the next task takes its place.
CREATE VERB leave_groups ON queue_reports (queue TEXT, tasks TEXT) BEGIN
  INSERT INTO queue_tasks (id) SELECT next FROM (
    SELECT (
      SELECT (SELECT task FROM _queue_lines WHERE queue = :queue AND name = leaving.name AND place > leaving.place ORDER BY place LIMIT 1)
      FROM _queue_lines leaving
      WHERE task = item.key AND place = (SELECT min(place) FROM _queue_lines WHERE queue = :queue AND name = leaving.name)
    ) AS next FROM json_each(:tasks) item LIMIT -1 OFFSET 0
  ) item WHERE $state_of(item.next) = 'waiting'
  ON CONFLICT (id) DO UPDATE SET $become_runnable;

  INSERT INTO _queue_wakeups (queue) SELECT :queue WHERE changes() > 0 ON CONFLICT DO NOTHING;

  -- This deletes many rows by their keys, which no statistics can turn into a scan. Each replaces the last.
  REPLACE INTO _queue_lines (queue, name, place, task) SELECT '', '', 0, key FROM json_each(:tasks);
  DELETE FROM _queue_lines WHERE queue = '' AND name = '' AND place = 0;
END;
