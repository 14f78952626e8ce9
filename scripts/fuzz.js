// npm run fuzz [-- --cases=N --seed=N]: runs the property tests on many more cases, from a new seed.

import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { Failure, run, say } from "./lib/process.js";
import { withToolchain } from "./lib/toolchain.js";

await withToolchain(async () => {
  const { cases, seed } = parseArgs({
    options: {
      cases: { type: "string", default: "100000" },
      seed: { type: "string", default: String(randomInt(2 ** 47)) },
    },
  }).values;
  if (!/^[1-9]\d{0,8}$/.test(cases) || !/^\d{1,18}$/.test(seed)) {
    throw new Failure("--cases must be from 1 to 999999999, and --seed a whole number of at most 18 digits");
  }
  say(`to repeat this run: npm run fuzz -- --cases=${cases} --seed=${seed}`);
  // The test profile, optimised: a release build would drop the overflow checks.
  const env = { ...process.env, CARGO_PROFILE_TEST_OPT_LEVEL: "1", PROPTEST_CASES: cases, PROPTEST_RNG_SEED: seed };
  await run("cargo", ["test", "--lib", "--no-default-features", "::properties::"], { env });
});
