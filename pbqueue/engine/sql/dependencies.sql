-- Dependencies. _queue_edges ties each child to its parents. An edge that is `met` stays,
-- to keep the parent's result for the child. So does one whose parent has cancelled the child, with `met` 2:
-- if the parent is started again, so is the child.
--
-- A parent may have any number of children, so its end is only noted in _queue_follow_ups,
-- and upkeep tells the children in bounded steps. So it is with a task that was deleted.

CREATE MACRO has_waiting_children (task) AS EXISTS (SELECT 1 FROM _queue_edges WHERE parent = :task AND met = 0);

CREATE VERB follow_parents ON queue_admissions (task TEXT, queue TEXT, parents TEXT) BEGIN
  INSERT INTO _queue_edges (parent, met, child)
  SELECT value, $state_of(parent.value) = 'succeeded', :task FROM json_each(:parents) parent;

  INSERT INTO _queue_follow_ups (queue, task, state)
  SELECT :queue, value, $state_of(parent.value) FROM json_each(:parents) parent
  WHERE $state_of(parent.value) IN ('cancelled', 'expired');
END;

-- One round over the queues that have follow-ups. A cancelled child has follow-ups of its own,
-- so upkeep makes rounds until the call has changed its fill of rows.
CREATE VERB follow_up_round ON queue_commands (until NUMBER) BEGIN
  SELECT RAISE(IGNORE) WHERE total_changes() > :until;
  CALL follow_up_queue (queue => queue, most => $share) FROM $queues_in(_queue_follow_ups);
END;

CREATE VERB follow_up_queue ON queue_commands (queue TEXT, most NUMBER) BEGIN
  CALL follow_up (
    id => id, queue => :queue, task => task, state => state, after => after, until => until, most => :most / count(*) OVER ()
  ) FROM (SELECT * FROM _queue_follow_ups WHERE queue = :queue ORDER BY id LIMIT :most);
END;

-- One that has more than `most` tasks or rows to see to goes to the back with the rest.
CREATE VERB follow_up ON queue_commands (
  id NUMBER, queue TEXT, task TEXT, state TEXT, after TEXT, until TEXT, most NUMBER
) BEGIN
  DELETE FROM _queue_follow_ups WHERE id = :id;

  CALL tell_dependents (queue => :queue, task => :task, state => :state, most => :most)
  WHERE :state IN ('succeeded', 'cancelled', 'expired', 'deleted');

  CALL restart_dependents (queue => :queue, task => :task, most => :most) WHERE :state = 'restarted';
  CALL unpark (task => :task) WHERE :state = 'joined';

  CALL fit_tenant (queue => :queue, tenant => :task, most => :most) WHERE :state = 'tenant';
  CALL apply_cap (queue => :queue, after => :after) WHERE :state = 'cap_changed';
  CALL fail_too_costly (queue => :queue, task => :task) WHERE :state = 'too_costly';

  CALL delete_run (queue => :queue, task => :task, most => 4 * :most)
  WHERE :state IN ('run_succeeded', 'run_deleted', 'delete_run');

  CALL visit_children (
    queue => :queue, task => :task, after => :after, until => :until, most => :most,
    action => CASE :state WHEN 'run_succeeded' THEN 'release_children' WHEN 'run_deleted' THEN 'drop_children' ELSE :state END
  ) WHERE :state GLOB 'run_*' OR :state GLOB '*_children';
END;

-- Tell `most` children that their parent has ended in this state.
CREATE VERB tell_dependents ON queue_commands (queue TEXT, task TEXT, state TEXT, most NUMBER) BEGIN
  SELECT RAISE(IGNORE) WHERE $state_of(:task) NOT IN $ended;  -- it has been started again

  CALL resolve_edges (parent => :task, state => :state, last => max(child)) FROM (
    SELECT child FROM _queue_edges WHERE parent = :task AND met = 0
    ORDER BY child LIMIT iif(:state = 'succeeded', $at_once(:most), :most)
  );

  CALL forget (task => :task) WHERE $state_of(:task) IS NULL;

  INSERT INTO _queue_follow_ups (queue, task, state) SELECT :queue, :task, :state
  WHERE $has_waiting_children(:task)
    OR $state_of(:task) IS NULL AND EXISTS (SELECT 1 FROM _queue_edges WHERE parent = :task);
END;

CREATE MACRO open_edges (parent, last) AS FROM _queue_edges edge WHERE parent = :parent AND met = 0 AND child <= :last;

CREATE MACRO queue_if_freed AS (SELECT queue FROM queue_tasks WHERE id = edge.child AND +state = 'blocked' AND waits_for = 1);

-- For the children up to the `last`.
CREATE VERB resolve_edges ON queue_commands (parent TEXT, state TEXT, last TEXT) BEGIN
  INSERT INTO _queue_wakeups (queue)
  SELECT queue FROM (SELECT DISTINCT $queue_if_freed AS queue $open_edges(:parent, :last) AND :state = 'succeeded')
  WHERE queue NOT NULL ON CONFLICT DO NOTHING;

  INSERT INTO queue_tasks (id) SELECT child $open_edges(:parent, :last) AND :state = 'succeeded' AND $queue_if_freed NOT NULL
  ON CONFLICT (id) DO UPDATE SET waits_for = 0, $become_runnable;

  INSERT INTO queue_tasks (id) SELECT child $open_edges(:parent, :last) AND $awaited_parents(edge.child)
  ON CONFLICT (id) DO UPDATE SET waits_for = waits_for - 1;

  CALL move (
    task => child, state => 'cancelled',
    reason => 'Its parent ' || :parent || iif(:state = 'expired', ' ', ' was ') || :state || '.'
  ) $open_edges(:parent, :last) AND :state != 'succeeded' AND $state_of(edge.child) = 'blocked';

  INSERT INTO _queue_edges (parent, met, child)
  SELECT :parent, iif(:state = 'succeeded', 1, 2), child $open_edges(:parent, :last) AND $state_of(:parent) NOT NULL
  ON CONFLICT DO NOTHING;
  DELETE FROM _queue_edges WHERE parent = :parent AND met = 0 AND child <= :last;
END;

-- A task was deleted. To its group and its owner, it is cancelled.
CREATE VERB forget ON queue_commands (task TEXT) BEGIN
  CALL move (task => :task, state => 'cancelled');

  $delete_edges(:task, 1);
  $delete_edges(:task, 2);
END;

CREATE MACRO delete_edges (task, met) AS DELETE FROM _queue_edges WHERE parent = :task AND met = :met AND child <= (
  SELECT max(child) FROM (SELECT child FROM _queue_edges WHERE parent = :task AND met = :met ORDER BY child LIMIT 1000)
);

CREATE MACRO awaited_parents (task) AS (SELECT waits_for > 0 FROM queue_tasks WHERE id = :task);

-- A task that is started again waits for those of its parents that are still there and have not succeeded.
CREATE VERB follow_parents_again ON queue_commands (task TEXT, parents TEXT) BEGIN
  CALL forget_edge (parent => value, child => :task) FROM json_each(:parents);

  INSERT INTO _queue_edges (parent, met, child)
  SELECT value, $state_of(parent.value) = 'succeeded', :task FROM json_each(:parents) parent WHERE $state_of(parent.value) NOT NULL;

  UPDATE queue_tasks SET waits_for = (
    SELECT count(*) FROM json_each(:parents) parent WHERE $state_of(parent.value) != 'succeeded'
  ) WHERE id = :task;
END;

CREATE VERB forget_edge ON queue_commands (parent TEXT, child TEXT, met NUMBER = NULL) BEGIN
  DELETE FROM _queue_edges WHERE parent = :parent AND met = 2 AND child = :child;
  SELECT RAISE(IGNORE) WHERE :met = 2;
  DELETE FROM _queue_edges WHERE parent = :parent AND met = 1 AND child = :child;
  DELETE FROM _queue_edges WHERE parent = :parent AND met = 0 AND child = :child;
END;

CREATE VERB restart_dependents ON queue_commands (queue TEXT, task TEXT, most NUMBER) BEGIN
  CALL restart_dependent (parent => parent, child => child) FROM _queue_edges WHERE parent = :task AND met = 2 LIMIT :most;

  INSERT INTO _queue_follow_ups (queue, task, state)
  SELECT :queue, :task, 'restarted' WHERE EXISTS (SELECT 1 FROM _queue_edges WHERE parent = :task AND met = 2);
END;

CREATE VERB restart_dependent ON queue_commands (parent TEXT, child TEXT) BEGIN
  CALL forget_edge (parent => :parent, child => :child, met => 2);
  CALL restart (task => id, due => $now) FROM queue_tasks WHERE id = :child AND $cancelled_by_parent;
END;
