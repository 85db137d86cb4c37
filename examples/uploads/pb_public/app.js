import PocketBase, { BaseAuthStore } from "./pocketbase.js";

const pb = new PocketBase("/", new BaseAuthStore()); // the login ends with the page
pb.autoCancellation(false);
const $ = (selector) => document.querySelector(selector);
const uploads = new Map();
const statuses = new Map(); // by the id of the upload

// Events arrive in any order, so neither of these lets older news replace newer.
function showUpload(upload) {
  if (!uploads.get(upload.id)?.summary) uploads.set(upload.id, upload);
  render();
}

function showStatus(status) {
  if (status.version < statuses.get(status.record)?.version) return;
  statuses.set(status.record, status);
  render();
}

function render() {
  const newestFirst = [...uploads.values()].sort((a, b) => b.created.localeCompare(a.created));
  $("ul").replaceChildren(...newestFirst.map((upload) => {
    const status = statuses.get(upload.id) ?? { state: "pending", progress: 0 };
    const row = $("template").content.firstChild.cloneNode(true);
    row.dataset.state = status.state;
    row.querySelector("strong").textContent = upload.name;
    row.querySelector("progress").value = status.progress;
    row.querySelector("p").textContent = describe(upload.summary, status);
    return row;
  }));
}

function describe(summary, { state, message, error }) {
  if (!summary) return error || (state === "running" && message) || state;
  const commonest = Object.entries(summary.commonest).sort((a, b) => b[1] - a[1]);
  return [`${summary.words} words`, ...commonest.map(([word, n]) => `${word} × ${n}`)].join(", ");
}

async function watch(collection, show) {
  const records = pb.collection(collection);
  const catchUp = async () => (await records.getFullList()).forEach(show);
  await records.subscribe("*", (event) => show(event.record));
  await pb.realtime.subscribe("PB_CONNECT", catchUp); // no event is replayed after a reconnect
  await catchUp();
}

function handle(selector, type, action) {
  $(selector).addEventListener(type, (event) => {
    event.preventDefault();
    $("#problem").textContent = "";
    action(event.target).catch((error) => ($("#problem").textContent = error.message));
  });
}

handle("#login", "submit", async (form) => {
  const { email, password } = Object.fromEntries(new FormData(form));
  const users = pb.collection("users");
  await users.create({ email, password, passwordConfirm: password }).catch(() => {}); // or it exists
  await users.authWithPassword(email, password);
  await watch("uploads", showUpload);
  await watch("queue_status", showStatus);
  form.hidden = true;
  $("main").hidden = false;
});

// Creating the record is all that it takes: the binding enqueues the task.
handle("#file", "change", async (input) => {
  const [file] = input.files;
  input.value = "";
  const upload = { owner: pb.authStore.record.id, name: file.name, file };
  showUpload(await pb.collection("uploads").create(upload));
});
