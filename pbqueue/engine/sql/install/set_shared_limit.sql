-- :queue is the limit's name. :value is as the query `setup` gives it, or null to lift the limit.
$make_limit(:queue);

UPDATE _queue_limits SET max_running = :value ->> 0 WHERE name = :queue AND :name = 'max_running';

UPDATE _queue_limits
SET rate = :value ->> 0, refill = :value ->> 1, burst = :value ->> 2, amount = :value ->> 3, period = :value ->> 4
WHERE name = :queue AND :name = 'rate';
