-- The checkpoints of a task. Their rowids give the order in which they were stored.
CREATE TABLE _queue_steps (
  task TEXT NOT NULL,
  name TEXT NOT NULL,
  kind TEXT NOT NULL,
  started REAL NOT NULL,
  ended REAL,
  until REAL,                      -- when a sleep ends, or a wait times out
  value TEXT,
  UNIQUE (task, name)
);

-- What was sent to a task and not yet received.
CREATE TABLE _queue_signals (
  id INTEGER PRIMARY KEY,
  task TEXT NOT NULL,
  name TEXT NOT NULL,
  sent REAL NOT NULL,
  misfit TEXT,                     -- why the task has set it aside
  value TEXT NOT NULL
);
CREATE INDEX _queue_signals_by_task ON _queue_signals (task, name);

-- The unfinished tasks that a join waits for.
CREATE TABLE _queue_joins (task TEXT, name TEXT, child TEXT, queue TEXT NOT NULL, PRIMARY KEY (task, name, child)) WITHOUT ROWID;
CREATE INDEX _queue_joins_by_child ON _queue_joins (child);
