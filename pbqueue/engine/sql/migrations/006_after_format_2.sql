DROP TABLE _queue_deleted;
DROP TABLE _queue_ended_parents;
DROP TABLE _queue_rings;
DROP TABLE _queue_news;
