-- Room in format 2 for durable steps, tenants, shared limits, lasting keys and running times.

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

-- The last place that each tenant has in a line.
CREATE TABLE _queue_tenants (
  queue TEXT,
  tenant TEXT,
  priority INT,
  last_place INT NOT NULL,
  PRIMARY KEY (queue, tenant, priority)
) WITHOUT ROWID;

-- Limits that several queues share. The columns are as in _queue_settings.
CREATE TABLE _queue_limits (
  name TEXT PRIMARY KEY,
  paused_until REAL,
  paused_at REAL,
  max_running INT,
  rate TEXT,
  refill REAL,
  burst REAL,
  empty_at REAL NOT NULL DEFAULT 0,
  spent_at REAL NOT NULL DEFAULT 0
) WITHOUT ROWID;
ALTER TABLE _queue_settings ADD COLUMN limit_name TEXT;
ALTER TABLE _queue_settings ADD COLUMN tenant_max_running INT;

-- What a key needs beyond its task: how long it outlives a success, and a debounce's deadline.
CREATE TABLE _queue_keys (
  queue TEXT,
  key TEXT,
  task TEXT NOT NULL UNIQUE,
  unique_for REAL,
  until REAL,
  PRIMARY KEY (queue, key)
) WITHOUT ROWID;

-- A histogram of running times.
CREATE TABLE _queue_durations (
  minute INT,
  queue TEXT,
  bucket INT,
  tasks INT NOT NULL,
  PRIMARY KEY (minute, queue, bucket)
) WITHOUT ROWID;
