// With only a URL, it installs the schema. Otherwise it does what worker.py does for the others.
import { renameSync, writeFileSync } from "node:fs";
import { Logger, run, runMigrations } from "graphile-worker";

const [connectionString, options, expect, notes] = JSON.parse(process.argv[2]);
const logger = new Logger(() => (level, text) => level === "error" && console.error(text));

function work() {
  const stamps = new Float64Array(expect);
  const elapsed = performance.now(); // first, since its first use takes milliseconds
  const origin = Number(process.hrtime.bigint()) / 1e6 - elapsed;
  let calls = 0;

  function report() {
    writeFileSync(`${notes}.part`, stamps);
    renameSync(`${notes}.part`, notes);
  }

  function noop({ n }) {
    if (n < 0) return writeFileSync(`${notes}.warm`, "");
    stamps[n] = (origin + performance.now()) / 1000;
    if (++calls === expect) setTimeout(report, 10);
  }

  const preset = { worker: { connectionString, ...options } };
  return run({ preset, taskList: { noop }, parsedCronItems: [], logger });
}

await (options ? work() : runMigrations({ connectionString, logger }));
