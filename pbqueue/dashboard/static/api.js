// Requests to the dashboard's server. URLs are relative, so the page works under any prefix.

const READ_TIMEOUT = 45_000;

export class Trouble extends Error {
  /** `kind` is "login", "offline", "unreachable", "schema", "missing" or "refused". */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

export function read(name, query) {
  const signal = AbortSignal.timeout(READ_TIMEOUT);
  return request(`api/${name}?${new URLSearchParams(query)}`, { signal });
}

export function post(name, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return request(`api/${name}`, { method: "POST", headers, body: JSON.stringify(body) });
}

async function request(url, options) {
  let response, answer;
  try {
    response = await fetch(url, options);
    answer = await response.json();
  } catch {
    const status = response ? `Something answered with status ${response.status}. ` : "";
    throw new Trouble("offline", `${status}Check that the dashboard runs, and your network.`);
  }
  if (!response.ok) throw new Trouble(answer.kind, answer.error);
  return answer;
}
