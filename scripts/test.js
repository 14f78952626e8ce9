// npm test [-- SUITE... --NODE-OPTION=VALUE...]
//
// A suite is `rust` (native), `wasm` (wasm-bindgen-test), or a file or folder of node:test files.
// The default is `rust wasm tests`. Options go to `node --test`.

import { existsSync, readdirSync, statSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join, relative, resolve } from "node:path";
import { buildDemo, buildDependant, buildWorker } from "./lib/build.js";
import { Failure, root, run, say } from "./lib/process.js";
import { WASM_TARGET, withToolchain } from "./lib/toolchain.js";

/** Only these tests need the page's wasm, which is slow to build. */
const PAGE_TESTS = ["tests/browser/", "tests/tooling/"];

await withToolchain(async () => {
  const args = process.argv.slice(2);
  const options = args.filter((arg) => arg.startsWith("-"));
  const chosen = args.filter((arg) => !arg.startsWith("-"));
  const suites = chosen.length > 0 ? chosen : ["rust", "wasm", "tests"];
  const files = suites.filter((suite) => suite !== "rust" && suite !== "wasm").flatMap(testFiles);

  // A release build keeps one core busy, so it runs beside the Rust tests.
  const lanes = await Promise.allSettled([testRust(suites), build(files)]);
  for (const lane of lanes) if (lane.status === "rejected") throw lane.reason;
  if (files.length > 0) {
    say("end-to-end tests");
    // Each file starts a workerd of its own, which keeps a core busy.
    await run("node", ["--test", `--test-concurrency=${Math.min(availableParallelism(), 4)}`, "--test-reporter=spec", ...options, ...files]);
  }
});

/** @param {string[]} suites */
async function testRust(suites) {
  if (suites.includes("rust")) {
    say("native Rust tests");
    await run("cargo", ["test"]);
  }
  if (suites.includes("wasm")) {
    say("Rust tests as wasm");
    // Without `workers`: the worker crate imports cloudflare:workers, which Node does not have.
    const features = ["--no-default-features", "--features=sim"];
    const env = { ...process.env, CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER: "wasm-bindgen-test-runner" };
    await run("cargo", ["test", "--test=wasm", `--target=${WASM_TARGET}`, ...features], { env });
  }
}

/**
 * Builds what these test files run. Files that run side by side must not each build it.
 * @param {string[]} files
 */
async function build(files) {
  if (files.length > 0) await buildWorker();
  if (files.some((file) => PAGE_TESTS.some((folder) => file.startsWith(folder)))) await buildDemo();
  if (files.some((file) => file.startsWith("tests/library/"))) {
    for (const crate of ["tests/library/rust", "examples/rust"]) await buildDependant(crate);
  }
}

/** @param {string} suite */
function testFiles(suite) {
  const path = resolve(root, suite);
  if (!existsSync(path)) throw new Failure(`no suite "${suite}": give rust, wasm, or a file or folder under tests/`);
  if (statSync(path).isFile()) return [relative(root, path)];
  const names = readdirSync(path, { recursive: true, encoding: "utf8" });
  const files = names.filter((name) => name.endsWith(".test.js") && !name.includes("node_modules"));
  if (files.length === 0) throw new Failure(`${suite} holds no *.test.js file`);
  return files.toSorted().map((name) => relative(root, join(path, name)));
}
