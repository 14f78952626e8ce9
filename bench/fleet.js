// Origin fetches and the storage bill, on 32 isolates in 8 data centres.

import { say } from "../scripts/lib/process.js";
import { KV_PEERS, PEERS, inLanes, paced, page, using, zipf } from "./contenders.js";
import { percent } from "./report.js";

/** @typedef {import("./contenders.js").Rig} Rig */

const FLEET = { isolates: 32, dataCentres: 8 };
/** Dollars per million, from Cloudflare's price list for the Paid plan. */
const PRICES = { kvReads: 0.5, kvWrites: 5, kvDeletes: 5, objectCalls: 0.15, alarmsRun: 0.15, rowsWritten: 1, alarmsSet: 1 };

/**
 * Sends `paths` round the fleet, and counts what that costs, clean-up included.
 * @param {Rig} rig
 * @param {string[]} paths
 * @param {number} perSecond
 */
async function traffic(rig, paths, perSecond) {
  await rig.settle();
  await rig.resetCounts();
  /** @type {{ status: number, ms: number }[]} */
  const replies = await paced({ perSecond, seconds: paths.length / perSecond }, (/** @type {number} */ i) => rig.at(i).fetch(paths[i]));
  const failed = replies.find(({ status }) => status !== 200);
  if (failed) throw new Error(`a request failed with ${failed.status}: ${JSON.stringify(rig.warnings.slice(0, 5))}`);
  await rig.settle();
  await rig.advance(86_400_000);
  await rig.settle();
  const counts = await rig.counts();
  const dollars = Object.entries(PRICES).reduce((sum, [item, price]) => sum + counts[item] * price, 0) / paths.length;
  return { ...counts, dollars, replies, objects: Object.keys(counts.byObject).length };
}

/**
 * @param {string} name
 * @param {Record<string, Awaited<ReturnType<typeof traffic>>>} results
 * @returns {import("./report.js").Table}
 */
function bill(name, results) {
  const cheapest = Math.min(...KV_PEERS.map((peer) => results[peer].dollars));
  const rows = Object.entries(results).filter(([contender]) => contender !== "hono/cache").map(([contender, it]) => [
    contender, it.originFetches, it.kvReads, it.kvWrites + it.kvDeletes, it.objectCalls, it.rowsWritten + it.alarmsSet, it.objects, `$${it.dollars.toFixed(2)}`, `${(it.dollars / cheapest).toFixed(2)}x`,
  ]);
  const heading = ["", "Origin fetches", "KV reads", "KV writes", "Object calls", "Rows written", "Objects used", "Per million requests", "Of the cheapest peer"];
  return { name, rows: [heading, ...rows] };
}

/** @returns {Promise<import("./report.js").Table[]>} */
export async function fleet() {
  /** @type {Record<string, Awaited<ReturnType<typeof traffic>>>} */
  const hot = {};
  const rows = [];
  for (const name of ["Herdgate", ...PEERS]) {
    say(`fleet: ${name}`);
    const cold = await using(name, { ...FLEET, ttl: 4 }, async (rig) => {
      rig.origin.on("/*", { ...page(2048, 4), delay: 300 });
      // Starts every isolate, so that the burst measures coalescing and not start-up.
      await rig.burst(32, (/** @type {number} */ i) => `/start/${i}`);
      await rig.resetCounts();
      await rig.burst(640, "/cold");
      const fetches = rig.origin.calls.length;
      await rig.burst(32, "/hot");
      hot[name] = await traffic(rig, Array(4000).fill("/hot"), 200);
      return fetches;
    });
    const waited = hot[name].replies.filter((/** @type {{ ms: number }} */ { ms }) => ms >= 300).length;
    rows.push([name, cold, hot[name].originFetches, waited]);
  }
  /** @type {import("./report.js").Plot} */
  const plot = { title: "Origin fetches for one hot key in 20 s, 32 isolates", bars: rows.map(([name, , fetches]) => [name, fetches]) };
  const heading = ["", "Cold burst: fetches", "Hot key: fetches", "Hot key: requests that took 300 ms or more"];
  return [{ name: "fetches", rows: [heading, ...rows], plot }, bill("bill-hot", hot)];
}

/** @returns {Promise<import("./report.js").Table>} */
export async function tail() {
  const paths = zipf(10_000, 6000).map((rank) => `/item/${rank}`);
  /** @type {Record<string, Awaited<ReturnType<typeof traffic>>>} */
  const results = {};
  for (const name of ["Herdgate", "Herdgate, where the Cache API does nothing", ...KV_PEERS]) {
    say(`long tail: ${name}`);
    results[name] = await using(name, FLEET, (rig) => {
      rig.origin.on("/*", { ...page(2048, 3600), delay: 50 });
      // One process plays the whole fleet, and at twice this rate it falls behind.
      return traffic(rig, paths, 100);
    });
  }
  return bill("bill-tail", results);
}

/** @returns {Promise<import("./report.js").Table>} */
export async function budget() {
  say("origin budget");
  const answer = { ...page(2048, 60), delay: 80 };
  /** @type {(string | number)[][]} */
  const rows = [["", "Measured"]];
  await using("Herdgate", { ...FLEET, settings: { origin: { max_concurrency: 4 } } }, async (rig) => {
    /** @type {{ calls: { start: number, end: number }[] }} */
    const { calls } = rig.origin.on("/*", answer);
    await inLanes(2000, 64, (/** @type {number} */ i) => rig.at(i).fetch(`/${i}`));
    const worked = calls.reduce((sum, { start, end }) => sum + end - start, 0);
    rows.push(["2,000 cold keys, `max_concurrency = 4`: most requests at the origin at once", rig.origin.peak]);
    rows.push(["The same: how busy the slots were", percent(worked / (4 * (calls[calls.length - 1].end - calls[0].start)))]);
  });
  await using("Herdgate", FLEET, async (rig) => {
    rig.origin.on("/*", answer);
    await rig.burst(32, (/** @type {number} */ i) => `/start/${i}`);
    await rig.resetCounts();
    rig.origin.dead = true;
    await paced({ perSecond: 100, seconds: 10 }, (/** @type {number} */ i) => rig.at(i).fetch(`/${i}`));
    rows.push(["A dead origin, 100 new URLs a second for 10 s: requests that never reach it", percent(1 - rig.origin.calls.length / 1000)]);
  });
  return { name: "budget", rows };
}
