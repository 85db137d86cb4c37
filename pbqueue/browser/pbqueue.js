// pbqueue for browsers: push tasks, watch them, and stream their output.
// `pbqueue browser-module` writes this file. Write it again after an upgrade.

const STATUS = "queue_status";
const OUTPUT = "queue_output";
const ENDED = ["succeeded", "failed", "cancelled", "expired"];
const PAGE = 200;
const LOOK_AGAIN = 60_000; // in case the realtime connection has died in silence
const LONGEST_RETRY = 10_000;
const ALONGSIDE = { requestKey: null }; // or the SDK aborts a request when a like one starts

const MESSAGES = {
  login: "You are not signed in, or your login has ended. Sign in again.",
  cap: "You have as many unfinished tasks as this queue allows. Wait for one to end.",
  closed: "This queue is not open to you.",
  payload: "The task is refused. It must be JSON of at most 100,000 bytes and 200 levels.",
  busy: "The server has had too many requests. Try again in a moment.",
  network: "The server did not answer.",
  missing: "You have no task with this id.",
  deleted: "The task's output has been deleted.",
};

/** Its `code` is one of the keys above. */
export class QueueError extends Error {
  name = "QueueError";

  constructor(code, cause) {
    super(MESSAGES[code], { cause });
    this.code = code;
  }
}

export const hasEnded = (status) => ENDED.includes(status.state);

export class Tasks {
  #pb;

  /** `pb` is a client of the official SDK. */
  constructor(pb) {
    this.#pb = pb;
  }

  /** Store a task, and return its id. After the error "network", it may have been stored. */
  async push(queue, task) {
    const body = { queue, owner: this.#pb.authStore.record?.id, task: asJson(task) };
    try {
      return (await this.#pb.collection(STATUS).create(body, ALONGSIDE)).id;
    } catch (error) {
      const { owner, task } = error.response?.data ?? {};
      const code = owner ? "cap" : task || error.status === 413 ? "payload" : "closed";
      throw await explain(this.#pb, error, code);
    }
  }

  /** Call `onStatus(status)` for each of the user's tasks, now and whenever one changes. */
  watchAll(onStatus, options = {}) {
    return follow(this.#pb, options, (follower) => watchStatuses(follower, null, onStatus));
  }

  /** The same for one task. Resolves with its last status. */
  watch(id, onStatus = () => {}, options = {}) {
    return follow(this.#pb, options, (follower) =>
      watchStatuses(follower, String(id), (status) => {
        onStatus(status);
        if (hasEnded(status)) follower.finish(status);
      }),
    );
  }

  /**
   * Call `onOutput(chunks, firstChanged)` with all of a task's output, whenever it changes.
   * Resolves with the task's last status, once the output is whole.
   */
  stream(id, onOutput, options = {}) {
    return follow(this.#pb, options, (follower) => {
      let status;
      watchStatuses(follower, String(id), (latest) => {
        if (latest.output_deleted) throw new QueueError("deleted");
        status = latest;
        if (hasEnded(status)) follower.want(readOutput);
      });
      const output = new Output(onOutput);
      const readOutput = async () => {
        const before = status;
        for (let isFull = true; isFull; ) {
          const filter = this.#pb.filter("task = {:id} && position >= {:end}", { id, end: output.end });
          const records = await follower.page(OUTPUT, filter, "position");
          if (!follower.isOver) output.add(records);
          isFull = records.length === PAGE;
        }
        if (before && hasEnded(before)) follower.finish(before);
      };
      follower.listen(`${OUTPUT}/*`, readOutput, ({ action, record }) => {
        if (action !== "create" || record.task !== id) return;
        if (record.position === output.end) output.add([record]);
        else if (record.position > output.end) follower.want(readOutput);
      });
    });
  }
}

/** PocketBase keeps JSON text as it is. */
function asJson(task) {
  try {
    return JSON.stringify(task).toString();
  } catch (error) {
    throw new QueueError("payload", error);
  }
}

/** Events come in any order, so the version decides. That of a create echoes what was sent. */
function watchStatuses(follower, id, onStatus) {
  const versions = new Map();
  const unfinished = new Set();
  const accept = (status) => {
    if (follower.isOver || status.version <= versions.get(status.id)) return;
    versions.set(status.id, status.version);
    hasEnded(status) ? unfinished.delete(status.id) : unfinished.add(status.id);
    follower.expectsNews = unfinished.size > 0;
    onStatus(status);
  };
  const read = async (filter, after = "") => {
    const rest = follower.pb.filter("id > {:after}", { after });
    const found = await follower.page(STATUS, filter ? `${filter} && ${rest}` : rest, "id");
    found.forEach(accept);
    if (found.length === PAGE) await read(filter, found.at(-1).id);
    return found.length;
  };
  const readOne = (id) => read(follower.pb.filter("id = {:id}", { id }));
  const readAll = async () => {
    if (await (id === null ? read("") : readOne(id))) return;
    await checkLogin(follower.pb);
    if (id !== null) throw new QueueError("missing");
  };
  follower.listen(`${STATUS}/*`, readAll, ({ action, record }) => {
    if (id !== null && record.id !== id) return;
    if (action === "update") accept(record);
    else if (action === "create") follower.want(() => readOne(record.id));
  });
}

/** The chunks that stand. A record holds chunks, or else withdraws earlier ones. */
class Output {
  end = 0;
  #chunks = [];
  #positions = [];
  #onOutput;

  constructor(onOutput) {
    this.#onOutput = onOutput;
  }

  add(records) {
    const length = this.#chunks.length;
    let firstChanged = length;
    for (const { position, chunks, withdrawn } of records) {
      if (position !== this.end) continue;
      if (withdrawn) {
        firstChanged = Math.min(firstChanged, this.#withdraw(JSON.parse(withdrawn)));
        this.end++;
        continue;
      }
      for (const line of chunks.split("\n")) {
        this.#chunks.push(JSON.parse(line));
        this.#positions.push(this.end++);
      }
    }
    if (firstChanged < Math.max(length, this.#chunks.length)) {
      this.#onOutput(this.#chunks, firstChanged);
    }
  }

  /** The ranges are in order. Returns the index of the first chunk that it takes away. */
  #withdraw(ranges) {
    const first = this.#positions.findLastIndex((position) => position < ranges[0][0]) + 1;
    const [chunks, positions] = [this.#chunks.splice(first), this.#positions.splice(first)];
    let range = 0;
    positions.forEach((position, index) => {
      while (range < ranges.length && ranges[range][1] <= position) range++;
      if (range < ranges.length && ranges[range][0] <= position) return;
      this.#chunks.push(chunks[index]);
      this.#positions.push(position);
    });
    return first;
  }
}

function follow(pb, options, begin) {
  return new Promise((resolve, reject) => {
    const follower = new Follower(pb, options, resolve, reject);
    begin(follower);
    follower.start();
  });
}

/** Keeps subscriptions up, and repeats reads until they work. No event is ever replayed. */
class Follower {
  isOver = false;
  expectsNews = false;
  #options;
  #settle;
  #reads = [];
  #wanted = new Set();
  #undo = [];
  #isWorking = false;
  #failures = 0;

  constructor(pb, options, resolve, reject) {
    this.pb = pb;
    this.#options = options;
    this.#settle = { resolve, reject };
  }

  /** `read` catches up with what `onEvent` may have missed. */
  listen(topic, read, onEvent) {
    this.#reads.push(read);
    this.#subscribe(topic, onEvent);
  }

  start() {
    const { signal } = this.#options;
    const user = this.pb.authStore.record?.id;
    const catchUp = () => this.#reads.forEach((read) => this.want(read));
    const stop = () => this.finish();
    const timer = setInterval(() => this.expectsNews && catchUp(), LOOK_AGAIN);
    signal?.addEventListener("abort", stop);
    this.#undo.push(
      () => clearInterval(timer),
      () => signal?.removeEventListener("abort", stop),
      this.pb.authStore.onChange((_, record) => {
        if (record?.id !== user) this.#end("reject", new QueueError("login"));
      }),
    );
    if (signal?.aborted) return stop();
    this.#subscribe("PB_CONNECT", catchUp);
    catchUp();
  }

  #subscribe(topic, onEvent) {
    const { realtime } = this.pb;
    const listener = (event) => {
      try {
        if (!this.isOver) onEvent(event);
      } catch (error) {
        this.#end("reject", error);
      }
    };
    // A subscription that fails stays in the SDK's list, so this marks ours for its removal.
    const own = `${topic}?pbqueue=${Math.random().toString(36).slice(2)}`;
    const leave = () => realtime.unsubscribe(own).catch(() => {});
    this.#undo.push(leave);
    this.#wanted.add(async () => {
      try {
        await realtime.subscribe(own, listener);
      } catch (error) {
        await leave();
        throw error;
      }
    });
  }

  async page(collection, filter, sort) {
    const options = { filter, sort, skipTotal: true, ...ALONGSIDE };
    return (await this.pb.collection(collection).getList(1, PAGE, options)).items;
  }

  /** Jobs run one at a time, in order. */
  want(job) {
    this.#wanted.add(job);
    if (!this.#isWorking) this.#work();
  }

  async #work() {
    this.#isWorking = true;
    for (const job of this.#wanted) {
      this.#wanted.delete(job);
      while (!this.isOver && !(await this.#attempt(job))) {
        const wait = Math.min(LONGEST_RETRY, 100 * 2 ** this.#failures);
        await new Promise((resolve) => setTimeout(resolve, wait));
      }
    }
    this.#isWorking = false;
  }

  async #attempt(job) {
    try {
      await job();
      if (this.#failures) this.#options.onTrouble?.(null);
      this.#failures = 0;
      return true;
    } catch (cause) {
      const isOfSdk = cause?.name?.startsWith?.("ClientResponseError");
      const error = isOfSdk ? await explain(this.pb, cause, "closed") : cause;
      if (!["network", "busy"].includes(error?.code)) this.#end("reject", error);
      else if (!this.#failures++) this.#options.onTrouble?.(error);
      return false;
    }
  }

  finish(value) {
    this.#end("resolve", value);
  }

  #end(how, value) {
    this.isOver = true;
    // The SDK is not left while it goes through its listeners.
    queueMicrotask(() => this.#undo.splice(0).forEach((undo) => undo()));
    this.#settle[how](value);
  }
}

/** `code` is the cause if the server itself has refused, and the login is alive. */
async function explain(pb, error, code) {
  if (error.status === 429) return new QueueError("busy", error);
  const isRefusal = error.status === 413 || (error.status < 500 && error.response?.message);
  if (!isRefusal || error.url.endsWith("/api/realtime")) return new QueueError("network", error);
  return checkLogin(pb).then(
    () => new QueueError(code, error),
    (loginError) => loginError,
  );
}

/** PocketBase takes a dead login for a guest, so only this request tells. */
async function checkLogin(pb) {
  const { token, record } = pb.authStore;
  if (!token || !record) throw new QueueError("login");
  const path = `/api/collections/${record.collectionId ?? "users"}/auth-refresh`;
  await pb.send(path, { method: "POST", ...ALONGSIDE }).catch((error) => {
    if (error.status === 401) throw new QueueError("login", error);
  });
}
