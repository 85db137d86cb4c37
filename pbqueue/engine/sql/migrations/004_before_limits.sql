-- Tenants, shared limits, lasting keys and running times.

ALTER TABLE _queue_settings ADD COLUMN first_place REAL;  -- its last place from before it had tenants
ALTER TABLE _queue_settings ADD COLUMN tenant_max_running INT;
CREATE UNIQUE INDEX _queue_follow_ups_of_tenants ON _queue_follow_ups (queue, task) WHERE state = 'tenant';

CREATE TABLE _queue_tenants (queue TEXT, tenant TEXT, tasks INT NOT NULL, UNIQUE (queue, tenant));
CREATE INDEX _queue_tenants_by_size ON _queue_tenants (queue, tasks DESC, tenant);
CREATE INDEX _queue_tenants_idle ON _queue_tenants (queue) WHERE tasks = 0;

-- Limits that several queues share. Most columns are as in _queue_settings.
CREATE TABLE _queue_limits (
  name TEXT PRIMARY KEY,
  paused_until REAL NOT NULL DEFAULT 0,
  paused_at REAL,
  max_running INT,
  was_full INT NOT NULL DEFAULT 0, -- whether a worker sleeps for want of a slot
  rate TEXT,
  amount REAL,
  period REAL,
  refill REAL,
  burst REAL,
  empty_at REAL NOT NULL DEFAULT 0,
  used REAL NOT NULL DEFAULT 0     -- where the member stood that was served last
) WITHOUT ROWID;

CREATE TABLE _queue_members (
  queue TEXT PRIMARY KEY,
  limit_name TEXT NOT NULL,
  used REAL NOT NULL DEFAULT 0,    -- rises by each task's cost
  served_at REAL NOT NULL DEFAULT 0,
  waits_for TEXT,                  -- 'slot' or 'rate'
  waits_until REAL,                -- after which nobody yields to it
  yields_to TEXT
) WITHOUT ROWID;

CREATE TABLE _queue_spending (limit_name TEXT, at REAL, cost REAL NOT NULL, PRIMARY KEY (limit_name, at)) WITHOUT ROWID;

-- The working figures of the claim under way.
CREATE TABLE _queue_grant (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  name TEXT,
  version INT,
  own_allowance REAL,              -- what the queue's own limits allow
  wanted INT,
  paused_until REAL NOT NULL DEFAULT 0,
  free INT,                        -- slots
  slot_rival TEXT,
  rate_rival TEXT,
  credit REAL,                     -- the cost that the pace allows,
  unspent REAL,                    -- that the period has left,
  share REAL,                      -- and that the rival leaves
  by_slots INT,                    -- how many tasks each allows
  by_rate INT,
  by_share INT,
  is_too_costly INT NOT NULL DEFAULT 0,
  tasks INT,                       -- what is granted
  reason TEXT,
  yields_to TEXT,
  retry_at REAL
);

-- The keys that outlive a success. `until` is null until their task has ended.
CREATE TABLE _queue_keys (queue TEXT, key TEXT, task TEXT NOT NULL UNIQUE, unique_for REAL, until REAL);
CREATE INDEX _queue_keys_by_key ON _queue_keys (queue, key, until);
CREATE INDEX _queue_keys_by_end ON _queue_keys (until);

-- What the task that is being admitted has met.
CREATE TABLE _queue_admission (id INTEGER PRIMARY KEY CHECK (id = 1), holder TEXT, former TEXT);

-- A histogram of running times.
CREATE TABLE _queue_run_times (
  minute INT,
  queue TEXT,
  bucket INT,
  runs REAL NOT NULL,
  PRIMARY KEY (minute, queue, bucket)
) WITHOUT ROWID;
