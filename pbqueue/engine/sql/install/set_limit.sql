-- :value is as the query `setup` gives it, or null to lift the limit.
INSERT INTO _queue_settings (queue) VALUES (:queue) ON CONFLICT DO NOTHING;

UPDATE _queue_settings SET max_running = :value ->> 0 WHERE queue = :queue AND :name = 'max_running';

UPDATE _queue_settings SET rate = :value ->> 0, refill = :value ->> 1, burst = :value ->> 2
WHERE queue = :queue AND :name = 'rate';

$set_tenant_cap(:queue, :value ->> 0, :name = 'tenant_max_running');
$join_limit(:queue, :value ->> 0, :name = 'limit');
