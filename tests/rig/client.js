// An HTTP client on plain sockets. It adds no header but Host and decodes no content coding.

import { Agent, request as httpRequest } from "node:http";
import { connect } from "node:net";
import { buffer } from "node:stream/consumers";

/** Herdgate's member of a `Cache-Status` header, as `{ hit: true, ttl: 57, detail: "kv" }`. */
export function parseCacheStatus(header = "") {
  const member = header.split(/,\s*/).findLast((text) => /^herdgate\b/.test(text)) ?? "";
  const parameters = member.split(/;\s*/).slice(1);
  return Object.fromEntries(
    parameters.map((parameter) => {
      const [name, value] = parameter.split("=");
      if (value === undefined) return [name, true];
      return [name, /^-?\d+$/.test(value) ? Number(value) : value.replaceAll('"', "")];
    }),
  );
}

/** `complete` is false when the connection broke, and `status` is 0 if no head had come by then. */
function toReply(response, chunks, ms) {
  const body = Buffer.concat(chunks);
  return {
    status: response?.statusCode ?? 0,
    headers: response?.headers ?? {},
    cache: parseCacheStatus(response?.headers["cache-status"]),
    complete: response?.complete ?? false,
    body,
    ms,
    get text() {
      return body.toString();
    },
    json: () => JSON.parse(body.toString()),
  };
}

export class Client {
  // workerd closes a connection that has idled for 5 s; let go of it first.
  #agent = new Agent({ keepAlive: true, timeout: 2000 });

  constructor(url, host) {
    this.url = url.origin;
    this.port = Number(url.port);
    this.host = host;
  }

  /** The whole reply. It never rejects: see `complete`. */
  fetch(path, init) {
    return this.open(path, init).reply;
  }

  /**
   * A request under way: `head` (Node's response, or undefined if none came), `reply`, the `chunks`
   * so far, and `reset()`, a TCP reset. With `paused`, nothing is read until `resume()`.
   */
  open(path, { method = "GET", headers = {}, body, paused = false } = {}) {
    const start = performance.now();
    const request = httpRequest({
      agent: this.#agent,
      host: "127.0.0.1",
      port: this.port,
      maxHeaderSize: 256 * 1024,
      method,
      path,
      headers: { host: this.host, ...headers },
    });
    const chunks = [];
    const head = new Promise((resolve) => {
      request.on("response", resolve).on("error", () => resolve(undefined));
    });
    const reply = head.then(async (response) => {
      if (response) {
        if (paused) response.pause();
        response.on("data", (chunk) => chunks.push(chunk));
        await new Promise((resolve) => response.on("close", resolve));
      }
      return toReply(response, chunks, performance.now() - start);
    });
    request.end(body);
    return {
      head,
      reply,
      chunks,
      reset: () => request.socket.resetAndDestroy(),
      resume: async () => (await head).resume(),
    };
  }

  /** Sends bytes as they are, and gives all that comes back. Include `Connection: close`. */
  raw(bytes) {
    const socket = connect(this.port, "127.0.0.1");
    socket.write(bytes);
    return buffer(socket);
  }

  disconnect() {
    this.#agent.destroy();
  }
}
