-- The private tables of format 1, which a database of that format already has.
--
-- PocketBase's dashboard can neither show nor delete a private table, so any trigger may name
-- one. None hosts a trigger: it would outlive the collections.

CREATE TABLE IF NOT EXISTS _queue_engine (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  version INT NOT NULL,
  build TEXT NOT NULL
);

-- The row of queue '' holds the pause of every queue that has none of its own.
CREATE TABLE IF NOT EXISTS _queue_settings (
  queue TEXT PRIMARY KEY,
  paused_until REAL,
  max_running INT,
  rate TEXT,                       -- as the user wrote it
  refill REAL,                     -- tokens a second
  burst REAL,
  empty_at REAL NOT NULL DEFAULT 0, -- when the bucket held no tokens
  failed_ttl REAL,                 -- for tasks that the engine ends; workers report it
  user_collection TEXT,            -- whose members may push from a browser
  user_cap INT
) WITHOUT ROWID;

-- The unfinished tasks of each group. The first is its head, and the rest are 'waiting'.
CREATE TABLE IF NOT EXISTS _queue_lines (
  queue TEXT,
  name TEXT,
  place INT,
  task TEXT NOT NULL UNIQUE,
  PRIMARY KEY (queue, name, place)
) WITHOUT ROWID;

-- Dependencies. An edge that is met stays, to keep the parent's result for the child.
CREATE TABLE IF NOT EXISTS _queue_edges (
  parent TEXT,
  met INT,
  child TEXT,
  PRIMARY KEY (parent, met, child)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS _queue_schedules (
  queue TEXT,
  name TEXT,
  timing TEXT NOT NULL,
  next_at REAL NOT NULL,
  options TEXT NOT NULL,
  payload TEXT NOT NULL,
  PRIMARY KEY (queue, name)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS _queue_subscriptions (
  id INTEGER PRIMARY KEY,
  topic TEXT NOT NULL,
  queue TEXT NOT NULL,
  keep INT NOT NULL,
  UNIQUE (topic, queue)
);

CREATE TABLE IF NOT EXISTS _queue_bindings (
  queue TEXT,
  collection TEXT,                 -- its id, which survives a rename
  spec TEXT NOT NULL,
  PRIMARY KEY (queue, collection)
) WITHOUT ROWID;

-- The watched fields of a bound record, from just before its update until just after.
CREATE TABLE IF NOT EXISTS _queue_watched (
  binding TEXT,
  record TEXT,
  fields TEXT,
  PRIMARY KEY (binding, record)
);

CREATE TABLE IF NOT EXISTS _queue_workers (
  id TEXT PRIMARY KEY,
  started REAL NOT NULL,
  seen REAL NOT NULL,
  info TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS _queue_minutes (
  minute INT,
  queue TEXT,
  succeeded INT NOT NULL DEFAULT 0,
  failed INT NOT NULL DEFAULT 0,
  retried INT NOT NULL DEFAULT 0,
  started INT NOT NULL DEFAULT 0,
  waited REAL NOT NULL DEFAULT 0,
  PRIMARY KEY (minute, queue)
) WITHOUT ROWID;

-- Changes to bound records that are not tasks yet.
CREATE TABLE IF NOT EXISTS _queue_inbox (
  id INTEGER PRIMARY KEY,
  queue TEXT NOT NULL,
  collection TEXT NOT NULL,
  record TEXT NOT NULL,
  action TEXT NOT NULL,
  owner TEXT,
  created TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%fZ'))
);

-- Format 2 replaces these four.
CREATE TABLE IF NOT EXISTS _queue_deleted (id INTEGER PRIMARY KEY, task TEXT NOT NULL, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS _queue_ended_parents (task TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS _queue_rings (queue TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS _queue_news (task TEXT PRIMARY KEY, due REAL NOT NULL) WITHOUT ROWID;
