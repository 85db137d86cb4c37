-- Pauses, `max_running` and rates. They are decided in the transaction that claims.

-- The row of queue '' holds the pause of every queue that has none of its own.
CREATE MACRO paused_until (queue) AS coalesce(
  (SELECT paused_until FROM _queue_settings WHERE queue = :queue),
  (SELECT paused_until FROM _queue_settings WHERE queue = ''),
  0
);

-- A rate is a token bucket, stored as the time when it was empty. This reads a row of
-- _queue_settings. A time in the future, which a corrected clock leaves, counts as now.
CREATE MACRO tokens AS max(0, min(burst, ($clock - empty_at) * refill));

CREATE MACRO spend_tokens (queue, tasks) AS
  UPDATE _queue_settings
  SET empty_at = $clock - ($tokens - :tasks) / refill, spent_at = iif(:tasks > 0, $clock, spent_at)
  WHERE queue = :queue AND refill NOT NULL;

-- A task that never started returns its token. Had it not been taken, the bucket might have
-- overflowed before the latest claim, so what the bucket gained until then is deducted.
CREATE MACRO refund_token (queue, claimed_at) AS
  UPDATE _queue_settings SET empty_at = empty_at - max(0, 1 / refill - max(0, spent_at - :claimed_at))
  WHERE queue = :queue AND refill NOT NULL;

-- How many tasks may start now. Null if the queue has no limit.
CREATE MACRO allowance (queue) AS iif($paused_until(:queue) > $clock, 0, (
  SELECT CAST(min(
    iif(max_running IS NULL, 1e9, max_running - (SELECT count(*) FROM queue_locks WHERE queue = :queue)),
    coalesce($tokens, 1e9)
  ) AS INT)
  FROM _queue_settings WHERE queue = :queue AND coalesce(max_running, refill) NOT NULL
));

-- Queue '' means all. A pause never shortens another.
CREATE COMMAND pause (seconds) BEGIN
  INSERT INTO _queue_settings (queue, paused_until, paused_at)
  VALUES (NEW.queue, max($paused_until(NEW.queue), $clock + :seconds), $clock)
  ON CONFLICT DO UPDATE SET paused_until = excluded.paused_until, paused_at = $clock;

  UPDATE _queue_settings SET paused_until = max(paused_until, $clock + :seconds), paused_at = $clock
  WHERE NEW.queue = '' AND paused_until NOT NULL;
END;

CREATE COMMAND resume () BEGIN
  INSERT INTO _queue_settings (queue, paused_until) VALUES (NEW.queue, 0)
  ON CONFLICT DO UPDATE SET paused_until = 0;

  UPDATE _queue_settings SET paused_until = NULL WHERE NEW.queue = '';
  UPDATE _queue_limits SET paused_until = 0 WHERE NEW.queue = '';
END;

-- Null lifts a limit, and one that is not given stays.
CREATE COMMAND configure (
  max_running = NULL, rate = NULL, refill = NULL, burst = NULL, tenant_max_running = NULL, limit = NULL
) BEGIN
  INSERT INTO _queue_settings (queue) VALUES (NEW.queue) ON CONFLICT DO NOTHING;

  UPDATE _queue_settings SET max_running = :max_running WHERE queue = NEW.queue AND GIVEN :max_running;

  UPDATE _queue_settings SET rate = :rate, refill = :refill, burst = :burst
  WHERE queue = NEW.queue AND GIVEN :rate;

  $set_tenant_cap(NEW.queue, :tenant_max_running, GIVEN :tenant_max_running);
  $join_limit(NEW.queue, :limit, GIVEN :limit);
END;

-- Whether the rate has left no start to spare within the last second, what it awaits of a shared limit,
-- and the highest version that is ready.
CREATE QUERY holdups () BEGIN
  $answer(json_object(
    'throttled', (SELECT ($clock - 1 - empty_at) * refill < 1 FROM _queue_settings WHERE queue = NEW.queue),
    'limit_wait', (SELECT waits_for FROM _queue_members WHERE queue = NEW.queue AND waits_until > $clock),
    'newest_version', (
      SELECT payload_version FROM queue_tasks WHERE queue = NEW.queue AND state = 'ready' ORDER BY payload_version DESC LIMIT 1
    )
  ));
END;
