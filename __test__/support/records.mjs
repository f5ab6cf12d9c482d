export const MiB = 1024 * 1024;
export const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

/** What a session registers with. */
export function registration(name, fields) {
  return { name, cwd: "/project", model: "test-model", pid: 4242, startedAt: 1000, lastActivity: 2000, ...fields };
}

/** A session as a broker lists it. */
export function session(id, name) {
  return { id, ...registration(name) };
}

export function message(id, fields) {
  return { id, timestamp: 100, content: { text: id }, ...fields };
}

/** A queue entry whose `bodyText` is its label. */
export function entry(label, fields, from = session("child-id", "child")) {
  return { from, message: message(label, fields), bodyText: label };
}

export const labels = (entries) => entries.map(({ bodyText }) => bodyText);
export const names = (sessions) => sessions.map(({ name }) => name);
export const texts = (received) => received.map(({ body }) => body.content.text);
export const numbered = (count, prefix = "") => Array.from({ length: count }, (_, index) => `${prefix}${index}`);

/** Arrays within arrays, `depth` levels deep. */
export function nested(depth) {
  return JSON.parse("[".repeat(depth) + "]".repeat(depth));
}
