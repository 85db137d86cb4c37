// Carries out a list of steps, as `pbqueue` does over HTTP. PocketBase wraps a migration in a
// transaction, so one that throws changes nothing.
function carryOut(app, steps) {
  const run = (sql) => app.db().newQuery(sql).execute();
  for (const step of steps) {
    const read = () => step.queries.flatMap((query) => values(app, query));
    let rows = read();
    if (step.kind === "refuse" && rows.length) throw new Error(`pbqueue: ${rows[0]}`);
    if (step.kind === "stop" && rows.length) return console.log(`pbqueue: ${rows[0]}`);
    if (step.kind === "unless" && !rows.length) step.statements.forEach(run);
    while (step.kind === "sql" && rows.length) {
      rows.forEach((row) => run(JSON.parse(row).sql));
      rows = step.repeats ? read() : [];
    }
    if (step.kind === "import" && rows.length) {
      app.importCollections(rows.map((row) => JSON.parse(row).collection), false);
    }
    if (step.reloads) app.reloadCachedCollections();
  }
}

function values(app, query) {
  const rows = arrayOf(new DynamicModel({ value: "" }));
  try {
    app.db().newQuery(query).all(rows);
  } catch (error) {
    if (!/no such (table|column)/.test(error)) throw error;
  }
  return Array.from(rows, (row) => row.value);
}

function enableBatch(app) {
  const settings = app.settings();
  settings.batch.enabled = true;
  app.save(settings);
}
