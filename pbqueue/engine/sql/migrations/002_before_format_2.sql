-- The one row of _queue_engine names the active build.
ALTER TABLE _queue_engine ADD COLUMN release INT NOT NULL DEFAULT 0;      -- the newest that has installed, or begun to
ALTER TABLE _queue_engine ADD COLUMN installing TEXT NOT NULL DEFAULT ''; -- a build that is not switched to yet
ALTER TABLE _queue_engine ADD COLUMN first_call TEXT NOT NULL DEFAULT ''; -- ids below this are older than format 2
INSERT INTO _queue_engine (id, version, build) VALUES (1, 0, '') ON CONFLICT DO NOTHING;

ALTER TABLE _queue_settings ADD COLUMN paused_at REAL;
ALTER TABLE _queue_settings ADD COLUMN spent_at REAL NOT NULL DEFAULT 0;  -- when a claim last took tokens

CREATE INDEX _queue_inbox_by_queue ON _queue_inbox (queue);
CREATE INDEX _queue_schedules_by_time ON _queue_schedules (queue, next_at);

-- What has happened to a task, and has yet to reach others. `follow_up` lists the states.
CREATE TABLE _queue_follow_ups (
  id INTEGER PRIMARY KEY,
  queue TEXT NOT NULL,
  task TEXT NOT NULL,
  state TEXT NOT NULL,
  after TEXT NOT NULL DEFAULT '',  -- the range of its children's ids that is left
  until TEXT NOT NULL DEFAULT '~'
);
CREATE INDEX _queue_follow_ups_by_queue ON _queue_follow_ups (queue);

-- Queues in which this call has freed work. Emptied into its reply.
CREATE TABLE _queue_wakeups (queue TEXT PRIMARY KEY) WITHOUT ROWID;

-- Status records whose latest change no browser has been sent.
CREATE TABLE _queue_status_updates (task TEXT PRIMARY KEY, due REAL NOT NULL) WITHOUT ROWID;

-- The working figures of the exchange under way.
CREATE TABLE _queue_exchange (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  acknowledging INT NOT NULL,
  short_until REAL,                -- until when calls give way to the application
  room INT NOT NULL,               -- the most tasks for the whole call
  taken INT NOT NULL DEFAULT 0,    -- what its claims have taken so far
  bytes INT NOT NULL DEFAULT 0,
  allowed INT,                     -- for the current claim: what its queue's limits allow,
  version INT,                     -- the version that it takes,
  has_versions INT,                -- whether it could take others,
  tasks INT,                       -- how many tasks it takes,
  more INT,                        -- whether it may leave some,
  size INT,                        -- their bytes,
  wait REAL                        -- and their mean wait
);

-- Who has stored each schedule: a worker that declares it, or '' for `save_schedules`.
CREATE TABLE _queue_declarations (
  queue TEXT,
  name TEXT,
  worker TEXT,
  stopped REAL,                    -- since when its queue has been served without that worker
  timing TEXT,
  options TEXT,
  payload TEXT,
  PRIMARY KEY (queue, name, worker)
);

ALTER TABLE _queue_inbox ADD COLUMN tenant TEXT;
ALTER TABLE _queue_inbox ADD COLUMN changed_by TEXT NOT NULL DEFAULT '';

-- Updates that wait until their binding, which has lost a watched field, is made again.
CREATE TABLE _queue_held_changes (
  id INTEGER PRIMARY KEY,
  queue TEXT NOT NULL,
  collection TEXT NOT NULL,
  record TEXT NOT NULL,
  owner TEXT,
  tenant TEXT,
  changed_by TEXT NOT NULL,
  created TEXT NOT NULL
);
CREATE INDEX _queue_held_changes_by_binding ON _queue_held_changes (queue, collection);

-- How far each binding's latest backfill has come, in rowids of its collection.
CREATE TABLE _queue_backfills (
  queue TEXT,
  collection TEXT,
  done INT NOT NULL,
  until INT NOT NULL,
  records INT NOT NULL,
  PRIMARY KEY (queue, collection)
) WITHOUT ROWID;
