// Numbers, times and JSON as text for people.

export const number = (value) => value.toLocaleString("en");
export const compact = (value) => value.toLocaleString("en", { notation: "compact" });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${Number((seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3))} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Number((seconds / 3600).toFixed(1))} h`;
  return `${Math.round(seconds / 86400)} days`;
}

/** `now` is the server's, so a browser's wrong clock changes nothing. */
export function relative(moment, now) {
  const seconds = Math.round((new Date(moment) - new Date(now)) / 1000);
  if (seconds === 0) return "just now";
  return seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`;
}

/** Every time on the page is in the browser's zone. */
export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const zoneName = () =>
  new Intl.DateTimeFormat([], { timeZoneName: "short" })
    .formatToParts()
    .find(({ type }) => type === "timeZoneName").value;

export const clock = (moment) => new Date(moment).toLocaleTimeString([], { timeStyle: "short" });
export const exact = (moment) =>
  new Date(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const MOST_INDENT = 20;
const MOST_TO_INDENT = 200_000;

/** Indent JSON without parsing it, since JSON.parse would round large numbers. */
export function indented(json) {
  if (json.length > MOST_TO_INDENT) return json;
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, MOST_INDENT)))}`;
  const laidOut = (token) => {
    if (token === "{" || token === "[") return (depth++, token + newLine());
    if (token === "}" || token === "]") return (depth--, newLine() + token);
    if (token === ",") return token + newLine();
    return token === ":" ? ": " : token;
  };
  return (json.match(TOKEN) ?? []).map(laidOut).join("");
}
