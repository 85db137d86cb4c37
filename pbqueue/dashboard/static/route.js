// What the page shows is in the URL's fragment, as in #/queue?name=emails&state=failed.

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view: view || "queues", query: Object.fromEntries(new URLSearchParams(query)) };
}

export const to = (view, query) => `#/${view}?${new URLSearchParams(query)}`;

/** The same view with some of its query changed. */
export function changed(changes) {
  const { view, query } = current();
  return to(view, { ...query, ...changes });
}
