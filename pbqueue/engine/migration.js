// The steps of `pbqueue import-schema` and `pbqueue uninstall`, run inside the server.
// PocketBase wraps a migration in a transaction, so one that throws changes nothing.

function install(app) {
  if (app.hasTable("_queue_engine")) {
    const [version] = column(app, "SELECT version AS value FROM _queue_engine");
    if (Number(version) > ENGINE.version) {
      return console.log(`pbqueue: kept the server's newer engine (${version}).`);
    }
  }
  const before = namesOf(app, "trigger").filter((name) => !name.startsWith(ENGINE.bindingPrefix));
  app.importCollections(changes(liveCollections(app)), false);
  ENGINE.statements.forEach((sql) => run(app, sql));
  if (!ENGINE.rowTriggers.every((name) => before.includes(name))) run(app, ENGINE.adopt);
  drop(app, "TRIGGER", before.filter((name) => !ENGINE.triggers.includes(name)));
}

function enableBatch(app) {
  const settings = app.settings();
  settings.batch.enabled = true;
  app.save(settings);
}

// Reverting an upgrade keeps the queue. Reverting the first install removes it, if it is empty.
function uninstall(app) {
  const applied = `SELECT file AS value FROM _migrations WHERE file GLOB '${ENGINE.files}'`;
  if (column(app, applied).length > 1) return;

  const live = liveCollections(app);
  const ours = ENGINE.collections
    .map((wanted) => live.find((old) => sameName(old, wanted) && isOurs(old, wanted)))
    .filter(Boolean)
    .reverse()
    .concat(live.filter((old) => old.id === ENGINE.accountsId));
  if (ours.some((old) => old.name === "queue_tasks") && app.countRecords("queue_tasks") > 0) {
    throw new Error("The queue still holds tasks. Delete them with `pbqueue purge` first.");
  }
  if (app.hasTable("_queue_inbox") && column(app, "SELECT id AS value FROM _queue_inbox LIMIT 1").length) {
    throw new Error(
      "The queue still holds tasks, from changes to bound records. " +
        "Run `pbqueue maintain`, then delete them with `pbqueue purge`.",
    );
  }
  live.filter((other) => !ours.includes(other)).forEach((other) => refuseRules(other, ours));
  drop(app, "TRIGGER", namesOf(app, "trigger"));
  ours.forEach((old) => app.delete(app.findCollectionByNameOrId(old.id)));
  drop(app, "TABLE", namesOf(app, "table"));
}

// PocketBase guards relations and views, but lets a rule lose the collection that it names.
function refuseRules(other, ours) {
  const rules = Object.keys(other).filter((key) => key.endsWith("Rule")).map((key) => other[key]);
  const text = rules.concat(other.mfa ? other.mfa.rule : "").join(" ").toLowerCase();
  for (const found of text.matchAll(new RegExp(ENGINE.inRule, "g"))) {
    const needed = ours.find((old) => [old.id, old.name].includes(found[1] || found[2]));
    if (needed) {
      throw new Error(
        `Your collection ${other.name} refers to ${needed.name} in an API rule. Remove that reference first.`,
      );
    }
  }
}

// The collections to import. The user's own fields, indexes and rules stay as they are.
function changes(live) {
  const wanted = JSON.parse(JSON.stringify(ENGINE.collections));
  const liveOf = (collection) => live.find((old) => sameName(old, collection));
  return wanted.map((collection) => {
    const renamed = live.find((old) => old.id === collection.id && old.name !== collection.name);
    if (renamed) throw new Error(`${collection.name} was renamed to ${renamed.name}. Rename it back.`);
    for (const field of (collection.fields || []).filter((field) => field.collectionId)) {
      const target = wanted.find((other) => other.id === field.collectionId);
      field.collectionId = (liveOf(target) || target).id;
    }
    return liveOf(collection) ? merged(liveOf(collection), collection) : collection;
  });
}

function merged(old, wanted) {
  if (!isOurs(old, wanted)) {
    throw new Error(
      `Your app has a collection of its own named ${old.name}, a name that the queue needs. ` +
        "Rename it, or give the queue a PocketBase of its own.",
    );
  }
  if (wanted.type === "view") return Object.assign({}, wanted, { id: old.id });

  const fields = old.fields.slice();
  const inherited = (ENGINE.telltale[wanted.name] || []).concat("created", "updated");
  for (const field of wanted.fields) {
    const place = fields.findIndex((other) => sameName(other, field));
    const found = fields[place] || field;
    if (found.type !== field.type || !(found.system || inherited.includes(found.name))) {
      throw new Error(
        `Your app has a field of its own named ${old.name}.${found.name}, ` +
          "a name that the queue needs. Rename it.",
      );
    }
    fields[place < 0 ? fields.length : place] = Object.assign({}, found, field);
  }
  // PocketBase refuses two indexes that differ only in name.
  const replaces = (one, other) => indexName(one) === indexName(other) || shape(one) === shape(other);
  const own = old.indexes.filter((index) => !wanted.indexes.some((other) => replaces(index, other)));
  return Object.assign({}, wanted, { id: old.id, fields, indexes: own.concat(wanted.indexes) });
}

// Under another id, a collection is the queue's only if it has the telltale fields.
function isOurs(old, wanted) {
  const telltale = ENGINE.telltale[wanted.name] || wanted.fields.map((field) => field.name);
  const has = (name) => old.fields.some((field) => field.name === name);
  return old.type === wanted.type && (old.id === wanted.id || telltale.every(has));
}

function sameName(one, other) {
  return one.name.toLowerCase() === other.name.toLowerCase();
}

function plain(index) {
  return index.replace(/[`"[\]\s]/g, "").toLowerCase();
}

function indexName(index) {
  return plain(index).replace(/^create(unique)?index(ifnotexists)?|onqueue_.*/g, "");
}

function shape(index) {
  return plain(index).replace(/index[^(]*/, "");
}

function liveCollections(app) {
  return JSON.parse(JSON.stringify(app.findAllCollections()));
}

function namesOf(app, kind) {
  const where = `type = '${kind}' AND name GLOB '${ENGINE.prefix}*'`;
  return column(app, `SELECT name AS value FROM sqlite_schema WHERE ${where}`);
}

function drop(app, kind, names) {
  names.forEach((name) => run(app, `DROP ${kind} IF EXISTS "${name}"`));
}

function column(app, sql) {
  const rows = arrayOf(new DynamicModel({ value: "" }));
  app.db().newQuery(sql).all(rows);
  return Array.from(rows, (row) => row.value);
}

function run(app, sql) {
  app.db().newQuery(sql).execute();
}
