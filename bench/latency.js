// How long single operations take, one at a time, from a client on loopback.

import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { root, say } from "../scripts/lib/process.js";
import { PEERS, inLanes, page, start, using } from "./contenders.js";
import { median } from "./report.js";

/** @typedef {import("./contenders.js").Rig} Rig */
/** @typedef {import("./report.js").Table} Table */

/** Lets one request's background work end before the next is timed. */
export const pause = () => new Promise((resolve) => setTimeout(resolve, 15));

/**
 * The median time of `work`, in milliseconds.
 * @param {number} runs
 * @param {(run: number) => Promise<unknown>} work
 */
async function timed(runs, work) {
  const times = [];
  for (let run = 0; run < runs; run++) {
    const begun = performance.now();
    await work(run);
    times.push(performance.now() - begun);
    await pause();
  }
  return median(times);
}

/** @returns {Promise<Table>} */
export async function miss() {
  say("cold misses");
  const names = ["forward", "Herdgate", ...PEERS];
  const rigs = [];
  try {
    for (const name of names) rigs.push(await start(name, { bare: true }));
    const added = [];
    for (const size of [2048, 100_000]) {
      const times = rigs.map(() => /** @type {number[]} */ ([]));
      for (const rig of rigs) rig.origin.on("/*", page(size, 3600));
      for (let run = 0; run < 150; run++) {
        for (const [i, rig] of rigs.entries()) times[i].push(await timed(1, () => rig.fetch(`/${size}/${run}`)));
      }
      added.push(times.map((own) => median(own) - median(times[0])));
    }
    const [small, large] = added;
    return { name: "miss", rows: [["Milliseconds added", "2 KB", "100 KB"], ...names.map((name, i) => [name, small[i], large[i]]).slice(1)] };
  } finally {
    await Promise.all(rigs.map((rig) => rig.close()));
  }
}

/**
 * @param {Rig} rig
 * @param {string} route
 * @param {object} [body]
 */
async function admin(rig, route, body) {
  const reply = await rig.fetch(`/_herdgate/${route}`, { method: body ? "POST" : "GET", headers: rig.admin, body: JSON.stringify(body) });
  if (reply.status !== 200) throw new Error(reply.text);
  return reply.json();
}

/**
 * The time of a hit that a second isolate gets from `tier`.
 * @param {string} tier
 * @param {object} options What must be missing for the read to reach that tier.
 * @param {number} size
 */
function tierHit(tier, options, size) {
  return using("Herdgate", { bare: true, isolates: 2, ...options }, async (rig) => {
    rig.origin.on("/*", page(size, 3600));
    await timed(60, (run) => rig.at(0).fetch(`/${run}`));
    return timed(60, async (run) => {
      const { cache } = await rig.at(1).fetch(`/${run}`);
      if (cache.detail !== tier) throw new Error(`expected a hit from ${tier}, got ${JSON.stringify(cache)}`);
    });
  });
}

/**
 * The time of a hit for a query of about `size` bytes.
 * @param {Rig} rig
 * @param {string} path
 * @param {number} size
 */
async function postHit(rig, path, size) {
  const body = JSON.stringify({ query: `{ ${"product { id name } ".repeat(size / 20)}}` });
  const send = () => rig.fetch(path, { method: "POST", headers: { "content-type": "application/json" }, body });
  await send();
  return timed(60, async () => {
    const { cache } = await send();
    if (!cache.hit) throw new Error(`expected a hit, got ${JSON.stringify(cache)}`);
  });
}

/** @returns {Promise<Table>} */
export async function operations() {
  say("operations");
  /** @type {Table["rows"]} */
  const rows = [["Milliseconds", "Small", "Ten times larger"]];
  /** @type {(label: string, small: number, measure: (size: number) => Promise<number>) => Promise<unknown>} */
  const row = async (label, small, measure) => rows.push([label, await measure(small), await measure(small * 10)]);
  await row("Hit from the Cache API, 20 KB", 20_000, (size) => tierHit("cache-api", {}, size));
  await row("Hit from KV, 20 KB", 20_000, (size) => tierHit("kv", { cacheApi: false, shield: false }, size));
  await row("Hit from the shield, 20 KB", 20_000, (size) => tierHit("shield", { cacheApi: false, kv: false }, size));
  const rules = [{ path: "/graphql", cache_post: "graphql" }, { path: "/search", cache_post: true }];
  await using("Herdgate", { bare: true, settings: { rules } }, async (rig) => {
    rig.origin.on("/*", page(20_000, 3600));
    rig.origin.on("/graphql", { ...page(0, 3600, { "content-type": "application/json" }), body: '{"data":{}}' });
    await row("Hit by POST, with a body of 3 KB", 3000, (size) => postHit(rig, "/search", size));
    await row("The same as a GraphQL query", 3000, (size) => postHit(rig, "/graphql", size));
    /** @type {(name: string, count: number) => string[]} */
    const paths = (name, count) => Array.from({ length: count }, (_, i) => `/${name}/${count}/${i}`);
    await row("Purge of 100 URLs", 100, (count) => timed(21, (run) => admin(rig, "purge", { files: paths(`gone-${run}`, count) })));
    await row("Purge of 100 `paths`", 100, (count) => timed(21, (run) => admin(rig, "purge", { paths: paths(`forms-${run}`, count) })));
    await row("`top`, after 100 distinct URLs", 100, async (count) => {
      await inLanes(count, 8, (/** @type {number} */ i) => rig.fetch(`/top/${count}/page-${i}`));
      return timed(21, () => admin(rig, "top"));
    });
    await row("Warming 100 URLs, 4 calls at a time", 100, (count) => timed(1, async () => {
      const { next } = await admin(rig, "warm", { files: paths("warm", count) });
      await inLanes(next.length, 4, (/** @type {number} */ i) => admin(rig, "warm", next[i]));
    }));
    const env = { ...process.env, HERDGATE_SITE: rig.at(0).url, HERDGATE_TOKEN: rig.options.token };
    /** @type {(...args: string[]) => Promise<unknown>} */
    const command = (...args) => promisify(execFile)(process.execPath, [join(root, "bin/herdgate.js"), ...args], { env });
    await row("`herdgate purge`, 100 URLs", 100, (count) => timed(5, (run) => command("purge", ...paths(`command-${run}`, count))));
    await row("`herdgate warm`, 100 URLs", 100, (count) => timed(1, () => command("warm", ...paths("command", count))));
    /** @type {(count: number) => Promise<number>} */
    const increments = (count) => timed(9, (run) => inLanes(count, count, (/** @type {number} */ i) => admin(rig, "counters/views", { id: `${count}-${run}-${i}` })));
    await row("1 increment with an id", 1, increments);
    await row("50 increments with ids, at once", 50, increments);
    await row("Reading 1 counter", 1, (count) => timed(21, (run) => inLanes(count, count, (/** @type {number} */ i) => admin(rig, `counters/${count}-${run}-${i}`))));
  });
  return { name: "operations", rows };
}
