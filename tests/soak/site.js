// The two origins, told apart by Host. Every body follows from its URL, its reader and its edition, so any copy can be checked.

import { randomBytes } from "node:crypto";
import { crc32, gzipSync } from "node:zlib";
import { sleep } from "../rig/index.js";
import { Server } from "../rig/server.js";
import { lacksShield } from "./history.js";

const KiB = 1024;
const MiB = 1024 * KiB;
const FILLER = Buffer.from(randomBytes(8 * MiB).toString("hex"));

/** The second origin, the sections that it serves, and the most requests that it may be sent at once. */
export const API = { host: "api.example.test", sections: ["account", "brief", "login"], limit: 12 };

/**
 * Paths are `/SECTION/NUMBER`. `ttl` and `swr` are seconds. An odd page is sent without a length.
 * A `personal` answer names the request that it is for.
 */
export const SECTIONS = {
  hot: { pages: 200, size: [200, 4 * KiB], ttl: 600 },
  brief: { pages: 12, size: [200, 4 * KiB], ttl: 4, swr: 4 },
  tail: { pages: Infinity, size: [200, 3 * KiB], ttl: 600 },
  vary: { pages: 6, size: [200, 2 * KiB], ttl: 600 },
  gzip: { pages: 20, size: [2 * KiB, 20 * KiB], ttl: 600 },
  media: { pages: 24, size: [50 * KiB, 400 * KiB], ttl: 600 },
  large: { pages: 12, size: [MiB, 8 * MiB], ttl: 600 },
  huge: { pages: 40, size: [8 * MiB + 1, 12 * MiB], ttl: 600 },
  /** Served by ranges, so that an even one is kept in slices. It changes when it is purged. */
  file: { pages: 6, size: [8 * MiB + 1, 20 * MiB], ttl: 30 },
  drip: { pages: Infinity, size: [20 * KiB, 600 * KiB], ttl: 600 },
  broken: { pages: Infinity, size: [20 * KiB, 200 * KiB], ttl: 600 },
  missing: { pages: 20, size: [200, 300], ttl: 60, status: 404 },
  /** Public for anonymous readers, private for those signed in. */
  home: { pages: 10, size: [200, 4 * KiB], ttl: 20 },
  account: { pages: Infinity, size: [200, 4 * KiB], personal: true },
  /** Claims to be public, but sets a cookie. */
  login: { pages: 4, size: [200, 400], ttl: 600, personal: true },
};

export function pageOf(path) {
  const [, section, number] = path.split("/");
  return { path, section, number: Number(number), tag: `${section}-${number % 8}`, ...SECTIONS[section] };
}

/** The body of one edition, as its first line and the rest. */
export function bodyOf(page, { reader, language, edition }) {
  const line = Buffer.from(`${page.path} ${reader} ${page.section === "vary" ? language : "-"} ${edition}\n`);
  const [least, most] = page.size;
  const size = least + (crc32(page.path) % (most - least));
  const offset = crc32(line) % (4 * MiB);
  return [line, FILLER.subarray(offset, offset + size - line.length)];
}

export class Site extends Server {
  /** "ok", "fail", "reset" or "hang". */
  mode = "ok";
  fetches = 0;
  /** The most requests at the second origin at once, while no fault excused it. */
  apiPeak = 0;
  #atApi = 0;
  #history;
  #files = new Map();
  #editions = new Map();
  #report;

  constructor(history, report) {
    super();
    [this.#history, this.#report] = [history, report];
  }

  async handle(request, _, response) {
    this.fetches += 1;
    const { host } = request.headers;
    if ((host === API.host) !== API.sections.includes(pageOf(request.url).section)) this.#report.violation("wrong origin", host + request.url);
    if (host === API.host) await this.#work();
    return this.#answer(request, response);
  }

  async #work() {
    this.#atApi += 1;
    if (!lacksShield(this.#history, Date.now(), Date.now())) {
      this.apiPeak = Math.max(this.apiPeak, this.#atApi);
      if (this.#atApi > API.limit) this.#report.violation("over the limit", `${this.#atApi} at once`);
    }
    await sleep(20);
    this.#atApi -= 1;
  }

  /** Every fetch makes a new edition, except one that repeats a fetch which a crash may have cut off. */
  #edition(page, now) {
    const last = this.#editions.get(page.path);
    if (last > Math.max(this.#history.lastChange(page), now - 10_000) && this.#history.troubled("crash", last, now)) return last;
    this.#editions.set(page.path, now);
    return now;
  }

  async #answer(request, response) {
    while (this.mode === "hang" && !response.destroyed) await sleep(100);
    if (this.mode === "reset") return request.socket.resetAndDestroy();
    if (this.mode === "fail") return response.writeHead(503).end("down");
    if (request.method === "POST" || request.url === "/") return response.writeHead(204).end();

    const page = pageOf(request.url);
    const { headers } = request;
    const now = Date.now();
    const personal = page.personal || (page.section === "home" && (headers.cookie || headers.authorization));
    const reader = personal ? headers["x-reader"] : "anyone";
    const held = Number(headers["if-none-match"]?.match(/\d+/)?.[0]);
    const isFile = page.section === "file";
    if (isFile && !(this.#files.get(page.path) > this.#history.lastChange(page))) this.#files.set(page.path, now);
    const unchanged = isFile ? held === this.#files.get(page.path) : !personal && held > this.#history.lastChange(page) && now % 2 === 0;
    const edition = unchanged ? held : (this.#files.get(page.path) ?? this.#edition(page, now));
    const lifetime = `max-age=${page.ttl}${page.swr ? `, stale-while-revalidate=${page.swr}` : ""}`;
    response.statusCode = unchanged ? 304 : (page.status ?? 200);
    response.setHeader("cache-control", personal && page.section !== "login" ? "private" : lifetime);
    response.setHeader("cache-tag", page.tag).setHeader("etag", `"${edition}"`);
    response.setHeader("x-reader", reader).setHeader("x-answered", now);
    if (page.section === "login") response.setHeader("set-cookie", `session=${reader}`);
    if (page.section === "vary") response.setHeader("vary", "Accept-Language");
    if (unchanged) return response.end();

    let parts = bodyOf(page, { reader, language: headers["accept-language"], edition });
    if (page.section === "gzip" && headers["accept-encoding"]?.includes("gzip")) {
      parts = [gzipSync(Buffer.concat(parts))];
      response.setHeader("content-encoding", "gzip");
    }
    if (isFile) parts = [ranged(Buffer.concat(parts), headers.range, response)];
    if (page.number % 2 === 0) response.setHeader("content-length", parts.reduce((sum, part) => sum + part.length, 0));
    if (page.section === "drip" || page.section === "broken") return drip(response, parts, page.section === "broken");
    for (const part of parts) response.write(part);
    return response.end();
  }
}

function ranged(body, range, response) {
  const [, first, last] = range?.match(/^bytes=(\d+)-(\d+)$/) ?? [];
  response.setHeader("accept-ranges", "bytes");
  if (!first) return body;
  const part = body.subarray(Number(first), Number(last) + 1);
  response.statusCode = 206;
  response.setHeader("content-range", `bytes ${first}-${Number(first) + part.length - 1}/${body.length}`);
  return part;
}

async function drip(response, [line, rest], breaks) {
  const step = Math.ceil(rest.length / 4);
  response.write(line);
  for (let i = 0; i < (breaks ? 2 : 4); i++) {
    response.write(rest.subarray(i * step, (i + 1) * step));
    await sleep(60);
  }
  if (breaks) response.destroy();
  else response.end();
}
