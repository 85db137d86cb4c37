-- :value is as the query `setup` gives it, or null to unsubscribe.
DELETE FROM _queue_subscriptions WHERE topic = :name AND queue = :queue;
INSERT INTO _queue_subscriptions (topic, queue, keep) SELECT :name, :queue, :value ->> 'keep' WHERE :value != 'null';
