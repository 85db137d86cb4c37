-- :value is as the query `setup` gives it, or null to lift the limits.
INSERT INTO _queue_settings (queue) VALUES (:queue) ON CONFLICT DO NOTHING;
UPDATE _queue_settings
SET max_running = :value ->> 'max_running', rate = :value ->> 'rate', refill = :value ->> 'refill', burst = :value ->> 'burst'
WHERE queue = :queue;
