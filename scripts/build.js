// npm run build [-- TARGET...]
//
//   pkg       pkg/ and pkg-proxy/: the wasm and bindings of the npm package and of the proxy Worker
//   worker    those and dist/
//   demo      www/pkg/: the simulator for the demo page
//   examples  pkg/ and examples/rust/pkg/
//
// The default is `worker demo`. HERDGATE_QUICK=1 skips the slow optimisations.
// `--check FILE` then checks the settings in a wrangler configuration.

import { parseArgs } from "node:util";
import { checkConfig } from "../bin/lib/settings.js";
import { buildDemo, buildExamples, buildPkg, buildWorker } from "./lib/build.js";
import { Failure, say } from "./lib/process.js";
import { withToolchain } from "./lib/toolchain.js";

const TARGETS = new Map([
  ["pkg", buildPkg],
  ["worker", buildWorker],
  ["demo", buildDemo],
  ["examples", buildExamples],
]);

await withToolchain(async () => {
  const { values, positionals } = parseArgs({ options: { check: { type: "string" } }, allowPositionals: true });
  const steps = (positionals.length > 0 ? positionals : ["worker", "demo"]).map((name) => {
    const step = TARGETS.get(name);
    if (!step) throw new Failure(`unknown target "${name}": choose from ${[...TARGETS.keys()].join(", ")}`);
    return step;
  });
  for (const step of steps) await step();
  for (const { source, warnings } of values.check ? await checkConfig(values.check) : []) {
    for (const warning of warnings) say(`${source}: ${warning}`);
  }
});
