function refuse(why) {
  throw new Error(`pbqueue cannot bind ${BINDING.collection} to ${BINDING.queue}: ${why}`);
}

function boundCollection(app) {
  try {
    return app.findCollectionByNameOrId(BINDING.collection);
  } catch {
    refuse("there is no such collection. The migration that makes it must come first.");
  }
}

// Check the binding against this server, and let owners read their status records.
function prepare(app, { fields, owner, ownerRule }) {
  if (!app.hasTable("_queue_inbox")) {
    refuse("the migration of `pbqueue import-schema --migration` must come first.");
  }
  const collection = boundCollection(app);
  if (collection.isView()) refuse("it is a view.");
  for (const name of fields) {
    if (!collection.fields.getByName(name)) refuse(`it has no field ${name}.`);
  }
  if (!owner) return;

  const field = collection.fields.getByName(owner);
  if (!["text", "relation"].includes(field.type()) || field.maxSelect > 1) {
    refuse("the owner must be a single relation or a text field.");
  }
  const status = app.findCollectionByNameOrId("queue_status");
  for (const rule of ["listRule", "viewRule"]) {
    if (status[rule] === null) status[rule] = ownerRule;
  }
  app.save(status);
}

function run(app, sql) {
  const { id, name } = boundCollection(app);
  const bytes = unescape(encodeURIComponent(id)).split("");
  const hex = bytes.map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join("");
  const filled = sql.split(BINDING.idBlank).join(hex).split(BINDING.tableBlank).join(name);
  app.db().newQuery(filled).execute();
}
