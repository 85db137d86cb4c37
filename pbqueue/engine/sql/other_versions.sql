-- A call of another version does nothing.
--
-- It is rolled back, with any record changes in its batch, and the client asks `ping` why.
-- A client of format 1 sends no version and asks nothing, so it gets a receipt that names ours.

CREATE MACRO foreign AS NEW.me = '' AND NEW.engine != $version AND NEW.created != '';

CREATE MACRO refuse (calls, rolled_back) AS
  $roll_back WHERE :rolled_back;
  INSERT INTO :calls (id, me, engine, created) VALUES (NEW.id, NEW.id, $version, $now);
  SELECT RAISE(IGNORE);

-- In format 1 a transaction checks the version just before its batch. Ids rise with time,
-- so this tells a call whose check may have come before the upgrade.
CREATE MACRO predates_upgrade AS NEW.id < (SELECT first_call FROM _queue_engine);

CREATE TRIGGER foreign_push BEFORE INSERT ON queue_pushes WHEN $foreign BEGIN
  $refuse(queue_pushes, NEW.engine OR $predates_upgrade);
END;

CREATE TRIGGER foreign_command BEFORE INSERT ON queue_commands WHEN $foreign BEGIN
  $refuse(queue_commands, NEW.engine OR $predates_upgrade);
END;

-- In format 1 a report that comes with record changes says so.
CREATE TRIGGER foreign_report BEFORE INSERT ON queue_reports WHEN $foreign BEGIN
  $refuse(queue_reports, NEW.engine OR NEW.args GLOB '*"strict":true}');
END;

CREATE TRIGGER foreign_query BEFORE INSERT ON queue_queries WHEN $foreign BEGIN
  $refuse(queue_queries, false);
END;

CREATE TRIGGER foreign_exchange BEFORE INSERT ON queue_exchanges WHEN $foreign BEGIN
  REPLACE INTO queue_exchanges (id, me, engine, worker, created) VALUES (NEW.id, NEW.id, $version, NEW.worker, $now);
  SELECT RAISE(IGNORE);
END;

-- Format 1 lacks these collections.
CREATE MACRO roll_back AS SELECT RAISE(ABORT, 'the call is of another version of pbqueue');
CREATE TRIGGER foreign_checkpoint BEFORE INSERT ON queue_checkpoints WHEN $foreign BEGIN $roll_back; END;
CREATE TRIGGER foreign_varied_push BEFORE INSERT ON queue_varied_pushes WHEN $foreign BEGIN $roll_back; END;
CREATE TRIGGER foreign_admission BEFORE INSERT ON queue_admissions WHEN $foreign BEGIN $roll_back; END;
CREATE TRIGGER foreign_lookup BEFORE INSERT ON queue_lookups WHEN $foreign BEGIN $roll_back; END;
CREATE TRIGGER foreign_limited_exchange BEFORE INSERT ON queue_limited_exchanges WHEN $foreign BEGIN $roll_back; END;
