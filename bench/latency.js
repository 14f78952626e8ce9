// How long single operations take, one at a time, from a client on loopback.

import { execFileSync } from "node:child_process";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { root, say } from "../scripts/lib/process.js";
import { PEERS, inLanes, page, start, using } from "./contenders.js";
import { median } from "./report.js";

/** @typedef {import("./contenders.js").Rig} Rig */
/** @typedef {import("./report.js").Table} Table */

/** Lets one request's background work end before the next is timed. */
const pause = () => new Promise((resolve) => setTimeout(resolve, 15));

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
  await using("Herdgate", { bare: true }, async (rig) => {
    rig.origin.on("/*", page(20_000, 3600));
    /** @type {(name: string, count: number) => string[]} */
    const paths = (name, count) => Array.from({ length: count }, (_, i) => `/${name}/${count}/${i}`);
    await row("Purge of 100 URLs", 100, (count) => timed(21, (run) => admin(rig, "purge", { files: paths(`gone-${run}`, count) })));
    await row("Warming 100 URLs, 4 calls at a time", 100, (count) => timed(1, async () => {
      const { next } = await admin(rig, "warm", { files: paths("warm", count) });
      await inLanes(next.length, 4, (/** @type {number} */ i) => admin(rig, "warm", next[i]));
    }));
    /** @type {(count: number) => Promise<number>} */
    const increments = (count) => timed(9, (run) => inLanes(count, count, (/** @type {number} */ i) => admin(rig, "counters/views", { id: `${count}-${run}-${i}` })));
    await row("1 increment with an id", 1, increments);
    await row("50 increments with ids, at once", 50, increments);
    await row("Reading 1 counter", 1, (count) => timed(21, (run) => inLanes(count, count, (/** @type {number} */ i) => admin(rig, `counters/${count}-${run}-${i}`))));
  });
  return { name: "operations", rows };
}

/** The CPU time so far, in milliseconds, of the main thread of the one workerd that this process has started. */
function workerdCpu() {
  const pid = execFileSync("pgrep", ["-P", String(process.pid), "workerd"], { encoding: "utf8" }).trim();
  return Number(readFileSync(`/proc/${pid}/schedstat`, "utf8").split(" ")[0]) / 1e6;
}

/**
 * The CPU that a new workerd spends on its first request, which is a miss.
 * @param {string} name
 * @param {object} options
 */
async function firstRequest(name, options) {
  const times = [];
  for (let run = 0; run < 7; run++) {
    times.push(await using(name, { bare: true, ...options }, async (rig) => {
      rig.origin.on("/*", page(2048, 3600));
      const before = workerdCpu();
      await rig.fetch("/");
      await pause();
      return workerdCpu() - before;
    }));
  }
  return median(times);
}

/** @returns {Promise<Table>} */
export async function startup() {
  say("start-up");
  const files = readdirSync(join(root, "dist")).map((file) => readFileSync(join(root, "dist", file)));
  /** @type {Table["rows"]} */
  const rows = [["", "Measured"], ["Production bundle, gzipped", `${Math.round(gzipSync(Buffer.concat(files)).length / 1000)} KB`]];
  if (process.platform === "linux") {
    const alone = { shield: false, kv: false, cacheApi: false };
    rows.push(["CPU of the first request: a Worker that only forwards", `${(await firstRequest("forward", alone)).toFixed(1)} ms`]);
    rows.push(["CPU of the first request: Herdgate, with no store or shield in the process", `${(await firstRequest("Herdgate", alone)).toFixed(1)} ms`]);
  }
  return { name: "startup", rows };
}
