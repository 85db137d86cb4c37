import PocketBase from "./pocketbase.js";
import { Tasks, hasEnded } from "./pbqueue.js";

const pb = new PocketBase("/");
const tasks = new Tasks(pb);
const $ = (selector, within = document) => within.querySelector(selector);
const MOST_BYTES = 1_000_000; // as in the migration
const STATUS_KEPT = 7 * 86400_000;
const rows = new Map(); // by the id of the upload

function rowOf(id) {
  if (!rows.has(id)) rows.set(id, { element: $("template").content.firstElementChild.cloneNode(true) });
  return rows.get(id);
}

function showUpload(upload) {
  const row = rowOf(upload.id);
  if (row.upload?.updated > upload.updated) return; // events come in any order
  if (!row.upload) $("ul").prepend(row.element);
  row.upload = upload;
  render(row);
}

function showStatus(status) {
  if (status.queue !== "summarise") return;
  const row = rowOf(status.record);
  row.status = status;
  render(row);
  if (row.output || hasEnded(status)) return;
  row.output = [];
  const showOutput = (chunks) => render(Object.assign(row, { output: chunks }));
  tasks
    .stream(status.id, showOutput, { onTrouble })
    .then(() => pb.collection("uploads").getOne(status.record, { requestKey: null }))
    .then(showUpload, complain);
}

function render({ element, upload, status, output = [], hasDecided }) {
  if (!upload) return;
  const isOld = Date.now() - Date.parse(upload.created.replace(" ", "T")) > STATUS_KEPT;
  const stored = upload.summary ? "succeeded" : upload.error || isOld ? "failed" : "pending";
  const state = status?.state ?? stored;
  const isOver = hasEnded({ state });
  const question = !isOver && !hasDecided && output.at(-1)?.question;
  const words = `${upload.words.toLocaleString("en")} word${upload.words === 1 ? "" : "s"}`;
  element.dataset.state = state;
  $("strong", element).textContent = upload.name;
  $(".words", element).textContent = upload.words ? words : "";
  $("progress", element).hidden = isOver;
  $("progress", element).value = status?.progress ?? 0;
  $(".note", element).textContent = isOver
    ? upload.error || status?.error || (state === "succeeded" ? "" : "It was not finished.")
    : question || status?.message || "Waiting for a worker";
  $(".choice", element).hidden = !question;
  $(".answer", element).textContent =
    upload.summary || output.flatMap((chunk) => chunk.word ?? []).join(" ");
}

const onTrouble = (error) => ($("#trouble").hidden = !error && navigator.onLine);
addEventListener("offline", () => onTrouble(null));
addEventListener("online", () => onTrouble(null));

function complain(error) {
  if (error.code === "login") return signOut();
  const fields = Object.entries(error.response?.data ?? {});
  const reasons = fields.map(([field, { message }]) => `${field}: ${message}`).join(" ");
  const general = error.status === 0 ? "The server did not answer." : error.message;
  $("#problem").textContent = reasons || general;
}

/** A fresh page holds nothing of the last user's. */
function signOut() {
  pb.authStore.clear();
  location.reload();
}

async function enter() {
  $("#login").hidden = true;
  $("main").hidden = false;
  tasks.watchAll(showStatus, { onTrouble }).catch(complain);
  const uploads = pb.collection("uploads");
  const catchUp = async () =>
    (await uploads.getFullList({ sort: "created", requestKey: null })).forEach(showUpload);
  await uploads.subscribe("*", ({ record }) => showUpload(record));
  await pb.realtime.subscribe("PB_CONNECT", () => catchUp().catch(complain));
  await catchUp();
}

function handle(selector, type, action) {
  $(selector).addEventListener(type, async (event) => {
    if (type === "submit") event.preventDefault();
    $("#problem").textContent = "";
    await action(event).catch(complain);
  });
}

handle("#login", "submit", async ({ target, submitter }) => {
  const { email, password } = Object.fromEntries(new FormData(target));
  const users = pb.collection("users");
  if (submitter.id === "sign-up") await users.create({ email, password, passwordConfirm: password });
  await users.authWithPassword(email, password);
  await enter();
});

$("#sign-out").addEventListener("click", signOut);

// Creating the record is all that it takes: the binding enqueues the task.
handle("#file", "change", async ({ target: input }) => {
  const [file] = input.files;
  input.value = "";
  if (!file) return;
  if (file.size > MOST_BYTES) throw new Error(`${file.name} is over the limit of 1 MB.`);
  $("#sending").textContent = `Sending ${file.name}…`;
  try {
    const upload = { owner: pb.authStore.record.id, name: file.name, file };
    showUpload(await pb.collection("uploads").create(upload, { requestKey: null }));
  } finally {
    $("#sending").textContent = "";
  }
});

handle("ul", "click", async ({ target }) => {
  if (!target.matches("button")) return;
  const row = [...rows.values()].find(({ element }) => element.contains(target));
  render(Object.assign(row, { hasDecided: true }));
  try {
    await tasks.push("decide", { task_id: row.status.id, approved: target.value === "yes" });
  } catch (error) {
    render(Object.assign(row, { hasDecided: false }));
    throw error;
  }
});

if (pb.authStore.isValid) enter().catch(complain);
