-- Output: what a job emits. Each record of queue_output holds some chunks, one on each line, or else
-- lists the positions of earlier chunks that are `withdrawn`.
--
-- The worker creates the records itself, so PocketBase sends them to the task's owner as they are.

CREATE TRIGGER output_posted BEFORE INSERT ON queue_output BEGIN
  $fence(NEW.claim, NEW.task);
  $mark_durable(NEW.task);

  -- A repeat.
  SELECT RAISE(IGNORE) FROM queue_output WHERE task = NEW.task AND position = NEW.position;
END;

-- A page of records, from the one that holds `position`.
CREATE QUERY output ON queue_lookups (task, position) BEGIN
  $answer(json_object(
    'task', json((SELECT json_array(queue, state, keep OR owner != '', failed_reason) FROM queue_tasks WHERE id = :task)),
    'last_position', (SELECT position FROM queue_output WHERE task = :task ORDER BY position DESC LIMIT 1),
    'withdrawals', json((
      SELECT json_group_array(json(withdrawn)) FROM (
        SELECT withdrawn FROM queue_output
        WHERE task = :task AND withdrawn != '' AND position >= :position ORDER BY position
      )
    )),
    'records', json((
      SELECT json_group_array(json((
        SELECT json_array(position, json(steps), chunks, withdrawn)
        FROM queue_output WHERE task = :task AND position = page.position
      )))
      FROM (
        SELECT *, total(size) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before FROM (
          SELECT position, octet_length(chunks) AS size
          FROM queue_output WHERE task = :task AND position >= coalesce((
            SELECT position FROM queue_output WHERE task = :task AND position <= :position ORDER BY position DESC LIMIT 1
          ), 0) ORDER BY position LIMIT 1000
        )
      ) page WHERE before < $reply_bytes
    ))
  ));
END;
