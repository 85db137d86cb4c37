-- :value is as the query `setup` gives it, or null to delete the schedule. A worker sets its next tick.
DELETE FROM _queue_schedules WHERE queue = :queue AND name = :name AND timing IS NOT :value ->> 'timing';
DELETE FROM _queue_declarations WHERE queue = :queue AND name = :name;

INSERT INTO _queue_schedules (queue, name, timing, next_at, options, payload)
SELECT :queue, :name, :value ->> 'timing', $no_tick_yet, :value ->> 'options', :value ->> 'payload' WHERE :value != 'null'
ON CONFLICT DO UPDATE SET options = excluded.options, payload = excluded.payload;

INSERT INTO _queue_declarations (queue, name, worker, timing, options, payload)
SELECT queue, name, '', timing, options, payload FROM _queue_schedules WHERE queue = :queue AND name = :name;
