// The time of one value hit inside workerd, through both APIs and beside ocache and cachified.

import { join } from "node:path";
import { buildDependant, buildPackage, bundle } from "../scripts/lib/build.js";
import { root } from "../scripts/lib/process.js";
import { targetDir } from "../scripts/lib/stamp.js";
import { startRig } from "./contenders.js";
import { median } from "./report.js";

const ROUNDS = 9;
/** One request reads in a loop for at least this long, so that its own cost is lost in the sum. */
const BATCH_MS = 150;

/** Each call's name in values/worker.js, and its small size. */
const CALLS = /** @type {const} */ ([["`values`, 50 cold keys", "values", 50], ["`set`, 10 KB", "set", 10_000], ["`peek` at it", "peek", 10_000]]);

/**
 * The time of a whole request that makes one call.
 * @param {import("./contenders.js").Rig} rig
 * @returns {Promise<import("./report.js").Table>}
 */
async function calls(rig) {
  /** @type {(api: string, call: string, size: number) => Promise<number>} */
  const time = async (api, call, size) => {
    const times = [];
    for (let run = 0; run < 21; run++) {
      const reply = await rig.fetch(`/?${new URLSearchParams({ api, call, size: String(size), key: `${api}-${size}-${run}` })}`);
      if (reply.text !== String(size)) throw new Error(`${call} failed: ${reply.text}`);
      times.push(reply.ms);
    }
    return median(times);
  };
  /** @type {(string | number)[][]} */
  const rows = [["Milliseconds", "JavaScript", "Ten times larger", "Rust", "Ten times larger"]];
  for (const [label, call, small] of CALLS) {
    const cells = [];
    for (const api of ["js", "rust"]) cells.push(await time(api, call, small), await time(api, call, small * 10));
    rows.push([label, ...cells]);
  }
  return { name: "value-calls", rows };
}

/** @returns {Promise<import("./report.js").Table[]>} microseconds per hit, as the median of interleaved rounds, and the other calls */
export async function values() {
  await buildPackage();
  await buildDependant("bench/values");
  const output = join(targetDir, "bench/values");
  await bundle(join(root, "bench/values"), output);

  const rig = await startRig({ bundle: output, bare: true });
  try {
    /** @type {{ contenders: string[], shapes: string[] }} */
    const { contenders, shapes } = (await rig.fetch("/")).json();
    const grid = contenders.map((contender) =>
      shapes.map((shape) => ({ contender, shape, count: 1, times: /** @type {number[]} */ ([]) })),
    );
    /** @param {{ contender: string, shape: string, count: number }} cell */
    const run = async ({ contender, shape, count }) => {
      const reply = await rig.fetch(`/?${new URLSearchParams({ contender, shape, count: String(count) })}`);
      if (reply.status !== 200) throw new Error(`${contender} failed on ${shape}: ${reply.text}`);
      return { ms: reply.ms, computed: reply.json().computed };
    };

    for (const cell of grid.flat()) {
      await run(cell);
      // Twice, so that one pause or the compiler's warming up does not end the search.
      while ((await run(cell)).ms < BATCH_MS || (await run(cell)).ms < BATCH_MS) cell.count *= 2;
    }
    for (let round = 0; round < ROUNDS; round++) {
      for (const cell of grid.flat()) {
        const { ms, computed } = await run(cell);
        if (computed > 0) throw new Error(`${cell.contender} missed on ${cell.shape}`);
        cell.times.push((ms * 1000) / cell.count);
      }
    }
    const rows = grid.map((cells, i) => [contenders[i], ...cells.map(({ times }) => median(times))]);
    return [{ name: "values", rows: [["µs per hit", ...shapes], ...rows] }, await calls(rig)];
  } finally {
    await rig.close();
  }
}
