// The build steps: Rust to wasm packages, and the Worker's package to dist/.

import { cpSync, mkdtempSync, readFileSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { root, run, say } from "./process.js";
import { targetDir, unlessCurrent } from "./stamp.js";
import { WASM_TARGET, cargoHome, outputOf } from "./toolchain.js";

const THIS_FILE = "scripts/lib/build.js";

/** @type {{ version: string, flags: string[] } | undefined} */
let compiler;

/** Builds pkg/, the wasm and bindings of the npm package and the command. */
export function buildPackage() {
  return buildWasm({ ...ownCrate("package"), name: "herdgate", output: "pkg" });
}

/** Builds all that js/ imports: pkg/, and pkg-proxy/, which is a tenth smaller for having only what the proxy Worker runs. */
export async function buildPkg() {
  await buildPackage();
  await buildWasm({ ...ownCrate("proxy"), name: "herdgate", output: "pkg-proxy" });
}

/** Builds www/pkg/, the simulator that the demo page runs. */
export async function buildDemo() {
  await buildWasm({ ...ownCrate("demo"), name: "sim", output: "www/pkg", isWorker: false });
}

/** Builds dist/, the production Worker as wrangler would upload it: one module and its wasm. */
export async function buildWorker() {
  await buildPkg();
  const inputs = ["pkg-proxy", "js", "wrangler.toml", "package-lock.json", THIS_FILE];
  await unlessCurrent({ inputs, output: "dist" }, async () => {
    say("bundling dist/");
    await replaceFolder("dist", (scratch) => bundle(root, scratch));
  });
}

/**
 * Bundles the Worker that a folder's wrangler.toml describes, as a deploy would: one module and its wasm.
 * @param {string} folder
 * @param {string} output
 */
export async function bundle(folder, output) {
  const args = ["deploy", "--dry-run", "--env=", "--config", join(folder, "wrangler.toml"), "--outdir", output];
  await run("wrangler", args, { cwd: folder, stdio: ["ignore", "ignore", "inherit"] });
  for (const file of readdirSync(output)) {
    if (!/\.(js|wasm)$/.test(file)) rmSync(join(output, file));
  }
}

/**
 * Builds FOLDER/pkg/ from a crate that depends on this one.
 * @param {string} folder from the repository's top folder, or absolute
 */
export function buildDependant(folder) {
  const manifest = join(folder, "Cargo.toml");
  const crate = readFileSync(resolve(root, manifest), "utf8").match(/^name = "(.+)"/m)?.[1] ?? "";
  const [select, sources] = [[`--manifest-path=${manifest}`], [manifest, join(folder, "src")]];
  return buildWasm({ crate, select, sources, name: "worker", output: join(folder, "pkg") });
}

/** Builds what the Workers in examples/ import. */
export async function buildExamples() {
  await buildPackage();
  await buildDependant("examples/rust");
}

/** @param {string} feature */
function ownCrate(feature) {
  const select = ["--crate-type=cdylib", "--no-default-features", `--features=${feature}`];
  return { crate: "herdgate", select, sources: [] };
}

/** @param {{ crate: string, select: string[], sources: string[], name: string, output: string, isWorker?: boolean }} target */
async function buildWasm({ crate, select, sources, name, output, isWorker = true }) {
  const profile = process.env.HERDGATE_QUICK === "1" ? "quick" : "release";
  const inputs = ["src", "Cargo.toml", "Cargo.lock", THIS_FILE, ...sources];
  const { version, flags } = (compiler ??= { version: outputOf("rustc", "--version"), flags: rustFlags() });
  const flavour = [profile, version, ...flags].join(" ");
  await unlessCurrent({ inputs, output, flavour }, async () => {
    say(`building ${output}/ (${profile})`);
    const how = [`--profile=${profile}`, `--target=${WASM_TARGET}`, `--target-dir=${targetDir}`];
    const env = { ...process.env, CARGO_ENCODED_RUSTFLAGS: flags.join("\x1f") };
    // One `memory.copy` is smaller than the loads and stores that would stand for it.
    await run("cargo", ["rustc", "--lib", ...select, ...how, "--", "-Cllvm-args=-max-store-memcpy=1"], { env });

    await replaceFolder(output, async (scratch) => {
      const compiled = join(targetDir, WASM_TARGET, profile, `${crate.replaceAll("-", "_")}.wasm`);
      // The handler lets a panic end a Worker's isolate. A page has no use for it.
      const bindings = ["--target=web", ...(isWorker ? ["--force-enable-abort-handler"] : []), `--out-name=${name}`];
      await run("wasm-bindgen", [...bindings, `--out-dir=${scratch}`, compiled]);
      // It only repeats the project's dependencies, and would hide its `type` from Node.
      rmSync(join(scratch, "package.json"), { force: true });
      if (profile === "quick") return;
      say(`optimising ${output}/`);
      if (!isWorker) {
        const glue = join(scratch, `${name}.js`);
        await run("esbuild", [glue, "--minify", "--allow-overwrite", "--log-level=error", `--outfile=${glue}`]);
        rmSync(join(scratch, `${name}_bg.wasm.d.ts`));
      }
      const wasm = join(scratch, `${name}_bg.wasm`);
      // Little inlining, and functions in order of name, leave like code side by side for gzip.
      // The lowest kilobyte of memory is the far end of the stack.
      const passes = ["--one-caller-inline-max-function-size=30", "--low-memory-unused", "-Oz", "-Oz", "--reorder-functions-by-name"];
      await run("wasm-opt", [...passes, "--enable-exception-handling", "--strip-producers", wasm, "-o", wasm]);
    });
  });
}

/** SIMD speeds the scans of cookies. Panic messages hold source paths, which must say nothing of the machine that built them. */
function rustFlags() {
  return [
    "-Ctarget-feature=+simd128",
    ...(process.env.RUSTFLAGS ?? "").split(" ").filter(Boolean),
    `--remap-path-prefix=${cargoHome}=/cargo`,
    `--remap-path-prefix=${outputOf("rustc", "--print=sysroot")}=/rust`,
  ];
}

/**
 * Replaces a folder with what `fill` writes, so that a failed step leaves the last good output.
 * @param {string} output
 * @param {(scratch: string) => Promise<void>} fill
 */
async function replaceFolder(output, fill) {
  const scratch = mkdtempSync(join(tmpdir(), "herdgate-build-"));
  try {
    await fill(scratch);
    rmSync(resolve(root, output), { recursive: true, force: true });
    for (const file of readdirSync(scratch)) {
      cpSync(join(scratch, file), resolve(root, output, file), { recursive: true });
    }
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}
