-- Tenants take turns. A task gets its turn as it becomes ready, so the claim filters nothing.
--
-- A tenant's ready tasks have places that are one apart. So the places from the head of the line to
-- one past it are a round, with one task of each tenant, and a newcomer goes to the end of that round.
--
-- In a queue that has tenants, only `line_up` makes a task ready. All other writers leave it
-- 'scheduled' and due, for upkeep. So the hot calls compile none of this.

-- The queue's last place from before it had tenants. Null while it has none.
CREATE MACRO first_place (queue) AS (SELECT first_place FROM _queue_settings WHERE queue = :queue);
CREATE MACRO ready_in (queue) AS iif($first_place(:queue) IS NULL, 'ready', 'scheduled');

CREATE MACRO use_tenants (queue, condition) AS
  INSERT INTO _queue_settings (queue, first_place) SELECT :queue, $back_of_line(:queue) - 1 WHERE :condition
  ON CONFLICT DO UPDATE SET first_place = excluded.first_place WHERE first_place IS NULL;

-- The tenant of the tasks that have none. No other has a backslash.
CREATE MACRO no_tenant AS char(92);

CREATE MACRO of_tenant (queue, tenant, state, parked_on) AS FROM queue_tasks
  WHERE queue = :queue AND tenant_name = :tenant AND tenant_name != '' AND state = :state AND parked_on = :parked_on;
CREATE MACRO tenants_ready (queue, tenant) AS $of_tenant(:queue, :tenant, lower('ready'), '');
CREATE MACRO tenants_waiting (queue, tenant) AS $of_tenant(:queue, :tenant, 'waiting', $waiting_for_tenant);
CREATE MACRO tenants_running (queue, tenant) AS
  (SELECT count(*) FROM (SELECT 1 $of_tenant(:queue, :tenant, 'running', '') ORDER BY $by_priority));
CREATE MACRO waiting_for_tenant AS '[' || '["tenant", "", null]]';

CREATE MACRO in_line (queue, version, priority) AS FROM queue_tasks
  WHERE queue = :queue AND state = 'ready' AND payload_version = :version AND priority = :priority;
CREATE MACRO head_place (queue, version, priority) AS
  (SELECT line_place $in_line(:queue, :version, :priority) ORDER BY line_place LIMIT 1);

-- A round has room for so many newcomers. It is a power of two, so every place is an exact float.
CREATE MACRO places_per_round AS 1048576.0;

-- Under a cap a task first waits, and `fit_tenant` lets it in.
CREATE VERB enter_line ON queue_admissions (task TEXT, queue TEXT, tenant TEXT, version NUMBER, priority NUMBER) BEGIN
  UPDATE queue_tasks SET
    tenant_name = :tenant, state = 'waiting', parked_on = $waiting_for_tenant, updated = $now,
    line_place = 1 + coalesce((
      SELECT line_place $tenants_waiting(:queue, :tenant) AND priority = :priority ORDER BY line_place DESC LIMIT 1
    ), 0)
  WHERE id = :task AND coalesce($tenant_cap(:queue), (SELECT 1 $tenants_waiting(:queue, :tenant) ORDER BY $by_priority)) NOT NULL;

  CALL line_up (task => :task, queue => :queue, tenant => :tenant, version => :version, priority => :priority) WHERE changes() = 0;
  $check_cap(:queue, :tenant, true);
END;

CREATE VERB line_up ON queue_admissions (task TEXT, queue TEXT, tenant TEXT, version NUMBER, priority NUMBER) BEGIN
  UPDATE queue_tasks SET tenant_name = :tenant, state = 'ready', parked_on = '', updated = $now, line_place = coalesce(
    1 + (SELECT line_place $tenants_ready(:queue, :tenant) AND priority = :priority ORDER BY line_place DESC LIMIT 1),
    -- The tasks from before the first tenant are not in the tenants' index.
    1 + iif(:tenant = $no_tenant AND $head_place(:queue, :version, :priority) <= $first_place(:queue), $first_place(:queue), NULL),
    (
      SELECT min(next_round - 1 / $places_per_round, 1 / $places_per_round + (
        SELECT line_place $in_line(:queue, :version, :priority) AND line_place < head.next_round ORDER BY line_place DESC LIMIT 1
      )) FROM (SELECT 1 + $head_place(:queue, :version, :priority) AS next_round LIMIT 1) head
    ),
    1 + $first_place(:queue)
  ) WHERE id = :task;

  $wake(:queue);
END;

-- The cap. A tenant has no more tasks ready and running than it allows, and the rest are 'waiting'.

CREATE MACRO tenant_cap (queue) AS (SELECT tenant_max_running FROM _queue_settings WHERE queue = :queue);

CREATE MACRO check_cap (queue, tenant, condition) AS
  INSERT INTO _queue_follow_ups (queue, task, state)
  SELECT :queue, :tenant, 'tenant' WHERE :tenant != '' AND :condition AND $tenant_cap(:queue) NOT NULL ON CONFLICT DO NOTHING;
CREATE MACRO fit_again (queue, tenant, condition) AS
  INSERT INTO _queue_follow_ups (queue, task, state) SELECT :queue, :tenant, 'tenant' WHERE :condition ON CONFLICT DO NOTHING;

CREATE MACRO count_up_to (rows, limit) AS (SELECT count(*) FROM (SELECT 1 :rows ORDER BY $by_priority LIMIT :limit));

-- One bounded step towards having the tenant's first tasks ready, as many as its cap has room for.
CREATE VERB fit_tenant ON queue_commands (queue TEXT, tenant TEXT, most NUMBER) BEGIN
  SELECT RAISE(IGNORE) WHERE iif(:tenant = $no_tenant, (
    SELECT 1 FROM _queue_follow_ups WHERE queue BETWEEN :queue AND :queue AND state = 'cap_changed' ORDER BY queue
  ), false);

  CALL fit_to_room (
    queue => :queue, tenant => :tenant, most => :most, room => max(0, $tenant_cap(:queue) - $tenants_running(:queue, :tenant))
  );
END;

-- `room` is null if there is no cap. A ready task also makes way for one of a higher priority.
CREATE VERB fit_to_room ON queue_commands (queue TEXT, tenant TEXT, most NUMBER, room NUMBER) BEGIN
  CALL hold_back (queue => :queue, tenant => :tenant, most => :most, tasks => max(
    $count_up_to($tenants_ready(:queue, :tenant), :most OFFSET :room),
    $count_up_to($tenants_ready(:queue, :tenant) AND priority < (
      SELECT priority $tenants_waiting(:queue, :tenant) ORDER BY $by_priority LIMIT 1
    ), :most)
  )) WHERE :room NOT NULL;

  CALL let_in (queue => :queue, tenant => :tenant, most => :most, tasks => min(:most, coalesce(
    :room - $count_up_to($tenants_ready(:queue, :tenant), coalesce(:room, 0)), :most
  )));
END;

CREATE VERB hold_back ON queue_commands (queue TEXT, tenant TEXT, most NUMBER, tasks NUMBER) BEGIN
  $fit_again(:queue, :tenant, :tasks = :most);

  CALL hold_back_task (task => id, queue => :queue, tenant => :tenant, priority => priority)
  $tenants_ready(:queue, :tenant) ORDER BY priority, line_place DESC LIMIT :tasks;
END;

CREATE VERB hold_back_task ON queue_commands (task TEXT, queue TEXT, tenant TEXT, priority NUMBER) BEGIN
  UPDATE queue_tasks SET state = 'waiting', parked_on = $waiting_for_tenant, updated = $now, line_place = coalesce((
    SELECT line_place $tenants_waiting(:queue, :tenant) AND priority = :priority ORDER BY line_place LIMIT 1
  ), 1) - 1 WHERE id = :task;
END;

CREATE VERB let_in ON queue_commands (queue TEXT, tenant TEXT, most NUMBER, tasks NUMBER) BEGIN
  CALL line_up (task => id, queue => :queue, tenant => :tenant, version => payload_version, priority => priority)
  $tenants_waiting(:queue, :tenant) ORDER BY $by_priority LIMIT :tasks;

  $fit_again(:queue, :tenant, :tasks = :most AND (SELECT 1 $tenants_waiting(:queue, :tenant) ORDER BY $by_priority));
END;

CREATE MACRO set_tenant_cap (queue, cap, condition) AS
  INSERT INTO _queue_follow_ups (queue, task, state)
  SELECT :queue, '', 'cap_changed' WHERE :condition AND $tenant_cap(:queue) IS NOT :cap;
  $use_tenants(:queue, :condition AND :cap NOT NULL);
  UPDATE _queue_settings SET tenant_max_running = :cap WHERE queue = :queue AND :condition;

-- One bounded step of applying a new cap. It goes through all tasks, since those from before the
-- first tenant are in no index of their own. Their turn to be fitted comes last.
CREATE VERB apply_cap ON queue_commands (queue TEXT, after TEXT) BEGIN
  INSERT INTO _queue_follow_ups (queue, task, state, after)
  SELECT :queue, '', 'cap_changed', id FROM queue_tasks WHERE id > :after ORDER BY id LIMIT 1 OFFSET 999;
  $fit_again(:queue, $no_tenant, changes() = 0);

  CALL apply_cap_to (task => id, queue => :queue, tenant => tenant_name)
  FROM (SELECT id, queue, state, tenant_name FROM queue_tasks WHERE id > :after ORDER BY id LIMIT 1000)
  WHERE queue = :queue AND state IN ('ready', 'running', 'waiting');
END;

CREATE VERB apply_cap_to ON queue_commands (task TEXT, queue TEXT, tenant TEXT) BEGIN
  UPDATE queue_tasks SET tenant_name = $no_tenant WHERE :tenant = '' AND id = :task;
  $fit_again(:queue, :tenant, :tenant NOT IN ('', $no_tenant));
END;

-- _queue_tenants counts the unfinished tasks of each tenant that has a name.

CREATE MACRO count_tenant (queue, tenant, tasks) AS
  INSERT INTO _queue_tenants (queue, tenant, tasks) SELECT :queue, :tenant, :tasks WHERE :tenant NOT IN ('', $no_tenant) AND :tasks
  ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks;

-- The largest, each as [name, unfinished tasks, running tasks].
CREATE QUERY tenants (most) BEGIN
  $answer((
    SELECT json_group_array(json_array(tenant, tasks, $tenants_running(NEW.queue, page.tenant))) FROM (
      SELECT tenant, tasks FROM _queue_tenants WHERE queue = NEW.queue AND tasks > 0
      ORDER BY tasks DESC, tenant LIMIT min(:most, 1000)
    ) page
  ));
END;
