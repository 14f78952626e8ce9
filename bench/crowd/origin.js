// A shop that slows down under load, and then refuses work.

import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

export const WORKERS = 10;
/** What one request takes while a worker is free. */
export const WORK_MS = 160;

/**
 * @typedef {object} Capacity
 * @property {number} workers
 * @property {number} most Beyond this many requests at once, it answers 503.
 * @property {number} [thrash] With this many requests beyond its workers, half of its effort is lost.
 * @property {boolean} [isInTurn] Whether those requests queue. Otherwise all share the workers.
 */

export const FILE = Buffer.alloc(12 << 20, "0123456789");
const FILLER = "<p>The quick brown fox jumps over the lazy dog.</p>\n".repeat(200);

export class Shop {
  requests = 0;
  peak = 0;
  /** Goes up at a purge. Every page names it. */
  edition = 1;
  /** @type {Set<{ left: number, done: (value?: unknown) => void }>} */
  #jobs = new Set();
  #updated = 0;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  #distance;
  #capacity;
  #server = createServer((request, response) => void this.#answer(request.resume(), response));

  /**
   * @param {number} distance The one-way delay to whoever calls it, in ms.
   * @param {Capacity} capacity
   */
  constructor(distance, capacity = { workers: WORKERS, thrash: 50, most: 100 }) {
    this.#distance = distance;
    this.#capacity = capacity;
  }

  async listen() {
    this.#server.keepAliveTimeout = 0;
    await once(this.#server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
    return /** @type {import("node:net").AddressInfo} */ (this.#server.address()).port;
  }

  close() {
    clearTimeout(this.#timer);
    this.#server.close().closeAllConnections();
  }

  /** Milliseconds of work that each request gets done in one millisecond. */
  get #speed() {
    const { workers, thrash = Infinity, isInTurn } = this.#capacity;
    const excess = isInTurn ? 0 : Math.max(0, this.#jobs.size - workers);
    return workers / (workers + excess) / (1 + excess / thrash);
  }

  /**
   * Shares out the work done since the last call, and takes on a request. It goes on with those whose clients have left.
   * @param {(value?: unknown) => void} [done]
   */
  #work(done) {
    const progress = (performance.now() - this.#updated) * this.#speed;
    this.#updated = performance.now();
    for (const job of [...this.#jobs].slice(0, this.#capacity.isInTurn ? this.#capacity.workers : undefined)) {
      if ((job.left -= progress) <= 0) job.done(this.#jobs.delete(job));
    }
    if (done) this.#jobs.add({ left: WORK_MS, done });
    this.peak = Math.max(this.peak, this.#jobs.size);
    clearTimeout(this.#timer);
    const [oldest] = this.#jobs;
    if (oldest) this.#timer = setTimeout(() => this.#work(), oldest.left / this.#speed);
  }

  /**
   * @param {import("node:http").IncomingMessage} request
   * @param {import("node:http").ServerResponse} response
   */
  async #answer({ method, url = "", headers }, response) {
    const [path] = url.split("?");
    if (path.startsWith("/start/")) return response.setHeader("cache-control", "public, max-age=300").end();
    if (this.#distance) await sleep(this.#distance);
    this.requests += 1;
    const { edition } = this;
    const refused = this.#jobs.size >= this.#capacity.most;
    if (!refused) await new Promise((done) => this.#work(done));
    if (this.#distance) await sleep(this.#distance);

    if (refused) return response.writeHead(503).end("busy");
    if (path === "/film.mp4") return sendFile(headers.range, response);
    const user = /\bsid=(\w+)/.exec(headers.cookie ?? "")?.[1];
    return response
      .setHeader("content-type", "text/html")
      .setHeader("cache-control", user || method === "POST" ? "private, no-store" : "public, max-age=300")
      .setHeader("vary", "Cookie")
      .end(`${path} ${user ?? "guest"} ${edition} ${FILLER}`);
  }
}

/**
 * @param {string | undefined} range
 * @param {import("node:http").ServerResponse} response
 */
function sendFile(range, response) {
  const headers = { "cache-control": "public, max-age=300", "accept-ranges": "bytes", etag: '"film"' };
  const [, from, to] = /^bytes=(\d+)-(\d*)$/.exec(range ?? "") ?? [];
  if (!from) return response.writeHead(200, { ...headers, "content-length": FILE.length }).end(FILE);
  const part = FILE.subarray(Number(from), to ? Number(to) + 1 : undefined);
  const span = `bytes ${from}-${Number(from) + part.length - 1}/${FILE.length}`;
  return response.writeHead(206, { ...headers, "content-range": span, "content-length": part.length }).end(part);
}
