-- :value is as the query `setup` gives it, or null to close the queue.
INSERT INTO _queue_settings (queue) VALUES (:queue) ON CONFLICT DO NOTHING;
UPDATE _queue_settings
SET user_cap = :value ->> 'cap', user_collection = (SELECT id FROM _collections WHERE name = :value ->> 'collection')
WHERE queue = :queue;

DELETE FROM queue_counts WHERE id = 'open:' || :queue;
$mark_open_queues;
