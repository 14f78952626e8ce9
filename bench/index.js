// npm run bench [-- PART...]: measures, prints, and rewrites the tables and plots of docs/benchmarks.md.

import { availableParallelism, cpus, type } from "node:os";
import { buildWorker } from "../scripts/lib/build.js";
import { Failure } from "../scripts/lib/process.js";
import { flood } from "./crowd/flood.js";
import { crowd } from "./crowd/index.js";
import { distance } from "./distance.js";
import { files } from "./files.js";
import { budget, fleet, tail } from "./fleet.js";
import { miss, operations } from "./latency.js";
import { markdown, publish } from "./report.js";
import { startup } from "./startup.js";
import { bypass, hits, kinds } from "./throughput.js";
import { values } from "./values.js";

/** @type {Record<string, () => Promise<import("./report.js").Table | import("./report.js").Table[]>>} */
const PARTS = { crowd, flood, distance, hits, kinds, bypass, miss, files, fleet, tail, budget, operations, values, startup };

try {
  const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
  const unknown = chosen.find((part) => !Object.hasOwn(PARTS, part));
  if (unknown) throw new Failure(`there is no benchmark "${unknown}": choose from ${Object.keys(PARTS).join(", ")}`);
  if (process.env.HERDGATE_QUICK === "1") throw new Failure("unset HERDGATE_QUICK: it builds a slow Worker");
  await buildWorker();
  publish({ name: "machine", rows: [["Machine", "Cores", "Node"], [`${cpus()[0].model}, ${type()}`, availableParallelism(), process.version]] });
  for (const part of chosen) {
    for (const table of [await PARTS[part]()].flat()) {
      console.log(`\n${markdown(table)}\n`);
      if (!table.isPartial) publish(table);
    }
  }
} catch (error) {
  if (!(error instanceof Failure)) throw error;
  console.error(`herdgate: ${error.message}`);
  process.exitCode = 1;
}
