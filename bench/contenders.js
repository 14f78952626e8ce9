// Herdgate and its peers, each started on the fleet rig.

import { join } from "node:path";
import { build } from "esbuild";
import { root } from "../scripts/lib/process.js";
import { targetDir } from "../scripts/lib/stamp.js";

/** The rig is test code and has no types. @typedef {any} Rig */
export const { startRig, paced } = await import(String(new URL("../tests/rig/index.js", import.meta.url)));
export const { inLanes } = await import(String(new URL("../tests/rig/scenes.js", import.meta.url)));

/** @type {Record<string, { worker?: string, stale?: boolean, vars?: object, options?: object }>} */
const CONTENDERS = {
  Herdgate: {},
  "Herdgate, where the Cache API does nothing": { options: { cacheApi: false } },
  "floor (bytes)": { worker: "floor", vars: { BODY: "bytes" } },
  "floor (text)": { worker: "floor", vars: { BODY: "text" } },
  "floor (stream)": { worker: "floor", vars: { BODY: "stream" } },
  "floor that looks for credentials": { worker: "floor", vars: { BODY: "bytes", LOOKS: true } },
  forward: { worker: "forward" },
  gateway: { worker: "gateway" },
  store: { worker: "store", options: { shield: true, objects: { STORE: "Store" } } },
  ocache: { worker: "ocache" },
  "ocache + SWR": { worker: "ocache", stale: true },
  "ocache, tuned for the shop": { worker: "ocache", stale: true, vars: { SHOP: true } },
  cachified: { worker: "cachified" },
  "cachified + SWR": { worker: "cachified", stale: true },
  "hono/cache": { worker: "hono" },
};

export const KV_PEERS = ["ocache", "ocache + SWR", "cachified", "cachified + SWR"];
export const PEERS = [...KV_PEERS, "hono/cache"];
export const FLOORS = ["floor (bytes)", "floor (text)", "floor (stream)"];

/**
 * Starts a contender. The peers take their lifetime from `ttl`; Herdgate and hono/cache read the origin's.
 * @param {string} name
 * @param {{ ttl?: number } & Record<string, unknown>} rigOptions
 * @returns {Promise<Rig>}
 */
export async function start(name, { ttl = 3600, ...given }) {
  const rigOptions = { gateway: false, ...given };
  const { worker, stale, vars, options } = CONTENDERS[name];
  if (!worker) return startRig({ ...rigOptions, ...options });
  const bundle = join(targetDir, "bench", worker, "worker.js");
  const entryPoints = [join(root, "bench/workers", `${worker}.js`)];
  await build({ entryPoints, outfile: bundle, bundle: true, format: "esm", conditions: ["workerd", "worker"], external: ["cloudflare:*"] });
  return startRig({ ...rigOptions, bundle, shield: false, ...options, vars: { TTL: ttl, STALE: stale ? 3600 : 0, ...vars } });
}

/**
 * Runs `use` on a contender, and stops it afterwards.
 * @template T
 * @param {string} name
 * @param {Parameters<typeof start>[1]} options
 * @param {(rig: Rig) => Promise<T>} use
 */
export async function using(name, options, use) {
  const rig = await start(name, options);
  try {
    return await use(rig);
  } finally {
    await rig.close();
  }
}

/**
 * An origin's answer: a page of `size` bytes with the headers of an ordinary site.
 * @param {number} size
 * @param {number} ttl
 * @param {Record<string, string>} [headers]
 */
export function page(size, ttl, headers = {}) {
  return {
    body: "<p>The quick brown fox jumps over the lazy dog.</p>\n".repeat(Math.ceil(size / 52)).slice(0, size),
    headers: {
      "content-type": "text/html; charset=utf-8",
      "cache-control": `public, max-age=${ttl}`,
      etag: '"v1"',
      "last-modified": "Tue, 01 Dec 2026 00:00:00 GMT",
      "cache-tag": "pages",
      ...headers,
    },
  };
}

/**
 * `count` ranks from 0 below `keys`, Zipf-distributed with exponent 1, the same on every run.
 * @param {number} keys
 * @param {number} count
 */
export function zipf(keys, count) {
  let total = 0;
  const cumulative = Array.from({ length: keys }, (_, rank) => (total += 1 / (rank + 1)));
  let seed = 1;
  return Array.from({ length: count }, () => {
    seed = (seed * 48271) % 2147483647;
    const point = (seed / 2147483647) * total;
    return cumulative.findIndex((sum) => sum >= point);
  });
}
