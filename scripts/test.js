// npm test [-- SUITE... --NODE-OPTION=VALUE...]
//
// A suite is `rust` (native), `wasm` (wasm-bindgen-test), or a file or folder of node:test files.
// The default is `rust wasm tests`. Options go to `node --test`.

import { spawn } from "node:child_process";
import { existsSync, readdirSync, statSync } from "node:fs";
import { availableParallelism, constants, setPriority } from "node:os";
import { join, relative, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { buildDemo, buildDependant, buildWorker } from "./lib/build.js";
import { Failure, root, run, say, waitFor } from "./lib/process.js";
import { targetDir } from "./lib/stamp.js";
import { WASM_TARGET, withToolchain } from "./lib/toolchain.js";

/** Only these tests need the page's wasm, which is slow to build. */
const PAGE_TESTS = ["tests/browser/", "tests/tooling/"];

/** The runner spends longer on debug information than on the tests. */
const STRIPPED = `--config=target.${WASM_TARGET}.rustflags=["-Cdebuginfo=0","-Cstrip=debuginfo"]`;

/** The arguments of `cargo` for each suite of Rust tests. */
const RUST_SUITES = new Map([
  ["rust", ["test"]],
  // Without `workers`: the worker crate imports cloudflare:workers, which Node does not have.
  ["wasm", ["test", "--test=wasm", `--target=${WASM_TARGET}`, "--no-default-features", "--features=sim", STRIPPED]],
]);

await withToolchain(async () => {
  process.env.CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER = "wasm-bindgen-test-runner";
  const args = process.argv.slice(2);
  const options = args.filter((arg) => arg.startsWith("-"));
  const chosen = args.filter((arg) => !arg.startsWith("-"));
  const suites = chosen.length > 0 ? chosen : ["rust", "wasm", "tests"];
  const commands = [...RUST_SUITES].filter(([suite]) => suites.includes(suite)).map(([, command]) => command);
  const files = suites.filter((suite) => !RUST_SUITES.has(suite)).flatMap(testFiles);
  if (files.length === 0) return cargo(commands);

  // A release build keeps one core busy, so the Rust tests compile beside it.
  await bothEnded(cargo(commands.map((command) => [...command, "--no-run"])), build(files));
  const tested = testNode(files, options);
  await bothEnded(tested, testRustBeside(tested, commands));
});

/** @param {Promise<void>[]} lanes */
async function bothEnded(...lanes) {
  for (const lane of await Promise.allSettled(lanes)) if (lane.status === "rejected") throw lane.reason;
}

/** @param {string[][]} commands */
async function cargo(commands) {
  for (const command of commands) await run("cargo", command);
}

/**
 * @param {string[]} files
 * @param {string[]} options
 */
function testNode(files, options) {
  say("end-to-end tests");
  // Each file starts a workerd of its own, which keeps a core busy.
  const how = ["--test", `--test-concurrency=${Math.min(availableParallelism(), 4)}`, "--test-reporter=spec"];
  // Every file, and every command that one runs, would compile Miniflare or wrangler again.
  return run("node", [...how, ...options, ...files], { env: { NODE_COMPILE_CACHE: join(targetDir, "node"), ...process.env } });
}

/**
 * Runs Rust tests in the time that `other` tests spend waiting, and prints their output after those. They keep
 * a virtual clock, so a low priority cannot change their results.
 * @param {Promise<void>} other
 * @param {string[][]} commands
 */
async function testRustBeside(other, commands) {
  let [output, failed] = ["", false];
  for (const command of commands) {
    const child = spawn("cargo", command, { cwd: root, stdio: ["ignore", "pipe", "pipe"] });
    if (child.pid) setPriority(child.pid, constants.priority.PRIORITY_LOW);
    const [status, ...printed] = await Promise.all([waitFor(child), text(child.stderr), text(child.stdout)]);
    [output, failed] = [output + printed.join(""), status !== 0];
    if (failed) break;
  }
  await Promise.allSettled([other]);
  process.stdout.write(output);
  if (failed) throw new Failure("the Rust tests failed");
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
