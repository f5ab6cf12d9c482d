import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/**
 * Serves the model APIs on loopback. `handle` gets `{at, path, headers, body, response}` for each POST.
 * The server is also the hosts' proxy, and as that refuses everything, so no host reaches another machine.
 */
export async function startModelServer(handle) {
  const server = createServer({ requestTimeout: 0 }, async (request, response) => {
    const at = performance.timeOrigin + performance.now();
    const { method, url: path, headers } = request;
    if (method !== "POST" || !path.startsWith("/")) return response.writeHead(404).end();
    // A host that is killed leaves its request unfinished.
    const body = await text(request).catch(() => null);
    if (body) await handle({ at, path, headers, body: JSON.parse(body), response });
  });
  server.on("connect", (_, socket) => socket.on("error", () => {}).end("HTTP/1.1 403 Forbidden\r\n\r\n"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close().closeAllConnections() };
}

export function sendJson(response, value) {
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(value));
}

/** Answers with server-sent events. One that has a `type` is named after it, and a string goes as it is. */
export function sendEvents(response, events) {
  const encode = (event) =>
    `${event.type ? `event: ${event.type}\n` : ""}data: ${typeof event === "string" ? event : JSON.stringify(event)}\n\n`;
  response.writeHead(200, { "content-type": "text/event-stream" }).end(events.map(encode).join(""));
}
