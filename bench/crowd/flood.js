// With no limit set, a crowd that cannot be cached meets an origin that queues, thrashes or fails past its capacity.

import { say } from "../../scripts/lib/process.js";
import { paced, using } from "../contenders.js";
import { percent } from "../report.js";
import { Shop, WORK_MS } from "./origin.js";

const WORKERS = 5;
/** The answers a second that it gives at best. */
const BEST = (WORKERS * 1000) / WORK_MS;
const ORIGINS = {
  queues: { workers: WORKERS, most: Infinity, isInTurn: true },
  thrashes: { workers: WORKERS, thrash: 3 * WORKERS, most: Infinity },
  fails: { workers: WORKERS, most: WORKERS },
};
/** An answer that takes longer counts for nothing. */
const USEFUL = 5000;
const ISOLATES = 4;

/**
 * The share of its best goodput that the origin gives in seconds 5 to 10 and 10 to 15 of the flood, and its peak.
 * @param {import("./origin.js").Capacity} capacity
 * @param {number} times The load, as a multiple of its capacity.
 */
async function measure(capacity, times) {
  const shop = new Shop(0, capacity);
  const options = { cacheApi: false, isolates: ISOLATES, dataCentres: ISOLATES, upstream: `http://127.0.0.1:${await shop.listen()}` };
  try {
    return await using("Herdgate", options, async (rig) => {
      /** When each useful answer came. @type {number[]} */
      const answered = [];
      let visitors = 0;
      const visit = async () => {
        const [n, sent] = [(visitors += 1), performance.now()];
        const headers = { cookie: `sid=${n}`, "cf-connecting-ip": `198.18.${n >> 8}.${n & 255}` };
        const { status } = await rig.at(n).open("/cart", { headers }).reply;
        if (status === 200 && performance.now() - sent <= USEFUL) answered.push(performance.now());
      };
      await paced({ perSecond: 0.4 * BEST, seconds: 5 }, visit);
      const begun = performance.now();
      await paced({ perSecond: times * BEST, seconds: 15 }, () => void visit());
      const goodput = (/** @type {number} */ from) => answered.filter((at) => at >= begun + from && at < begun + from + 5000).length / 5 / BEST;
      return [`${percent(goodput(5000))}, ${percent(goodput(10_000))}`, shop.peak];
    });
  } finally {
    shop.close();
  }
}

/** @returns {Promise<import("../report.js").Table>} */
export async function flood() {
  /** @type {(string | number)[][]} */
  const rows = [["An origin that", "Goodput at 3x", "Peak", "Goodput at 10x", "Peak"]];
  for (const [name, capacity] of Object.entries(ORIGINS)) {
    say(`flood: an origin that ${name}`);
    rows.push([name, ...(await measure(capacity, 3)), ...(await measure(capacity, 10))]);
  }
  return { name: "flood", rows };
}
