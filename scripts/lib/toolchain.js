// Finds or installs what the scripts need, and puts it on PATH. Runs with no node_modules.

import { spawnSync } from "node:child_process";
import { existsSync, lstatSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { Failure, exitStatus, root, run, say } from "./process.js";

export const WASM_TARGET = "wasm32-unknown-unknown";
export const cargoHome = process.env.CARGO_HOME || join(homedir(), ".cargo");

const MIN_NODE = firstMatch("package.json", /"node":\s*">=([\d.]+)"/);
const MIN_RUST = firstMatch("Cargo.toml", /^rust-version = "(.+)"/m);

const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "herdgate");

/**
 * The entry point of every script: sets up what is missing, and runs `main`.
 * Modules from node_modules must be imported inside `main`.
 * @param {() => Promise<number | void>} main gives the exit status, if not 0
 */
export async function withToolchain(main) {
  try {
    await setUp();
    process.exitCode = (await main()) ?? 0;
  } catch (error) {
    const { code, message } = /** @type {NodeJS.ErrnoException} */ (error);
    if (!(error instanceof Failure || code?.startsWith?.("ERR_PARSE_ARGS"))) throw error;
    say(message);
    process.exitCode = 1;
  }
}

/**
 * What a program prints, or nothing if it is missing or fails.
 * @param {string} command
 * @param {string[]} args
 */
export function outputOf(command, ...args) {
  const { status, stdout } = spawnSync(command, args, { cwd: root, encoding: "utf8" });
  return status === 0 ? stdout.trim() : "";
}

async function setUp() {
  // npm puts node_modules/.bin first, where a dependency's copy of npm 6 would hide the real one.
  const modules = join("node_modules", ".bin");
  const path = (process.env.PATH ?? "").split(delimiter).filter((folder) => !folder.endsWith(modules));
  process.env.PATH = [...path, join(cargoHome, "bin"), join(root, modules)].join(delimiter);

  // Local runs ask Cloudflare for nothing and report nothing to it.
  process.env.CLOUDFLARE_CF_FETCH_ENABLED ??= "false";
  process.env.WRANGLER_SEND_METRICS ??= "false";
  process.env.WRANGLER_HIDE_BANNER ??= "true";

  await ensureRustAndNode();
  await ensureNodeModules();
  await ensureWasmBindgen();
}

async function ensureRustAndNode() {
  const [node, rust] = [outputOf("node", "--version"), outputOf("rustc", "--version")];
  const hasRust = atLeast(rust, MIN_RUST);
  const wasmLibraries = hasRust ? outputOf("rustc", "--print=target-libdir", `--target=${WASM_TARGET}`) : "";
  if (hasRust && !existsSync(wasmLibraries) && outputOf("rustup", "--version")) {
    say(`adding Rust's ${WASM_TARGET} target`);
    await exitStatus("rustup", ["target", "add", WASM_TARGET], { cwd: root });
  }

  const needs = [
    !atLeast(node, MIN_NODE) && `Node ${MIN_NODE} or later (found ${node || "none"}): https://nodejs.org`,
    !hasRust && `Rust ${MIN_RUST} or later (found ${rust || "none"}): https://rustup.rs`,
    !existsSync(wasmLibraries) && `Rust's WebAssembly target: rustup target add ${WASM_TARGET}`,
  ].filter(Boolean);
  if (needs.length > 0) throw new Failure(`install these, then run the command again:${needs.map((need) => `\n  - ${need}`).join("")}`);
}

async function ensureNodeModules() {
  const folder = join(root, "node_modules");
  // A link is another checkout's folder, which `npm ci` would empty.
  if (lstatSync(folder, { throwIfNoEntry: false })?.isSymbolicLink()) return;

  const record = join(folder, ".package-lock.json");
  const installed = existsSync(record) ? lockedPackages(record) : {};
  const satisfied = Object.entries(lockedPackages(join(root, "package-lock.json"))).every(
    ([path, { version, optional }]) => path === "" || (path in installed ? installed[path].version === version : optional),
  );
  if (satisfied) return;
  say("installing npm packages");
  await run("npm", ["ci", "--include=dev", "--no-audit", "--no-fund", "--loglevel=error"]);
}

/** The command must be of the very version of the library that the crate links. */
async function ensureWasmBindgen() {
  const version = firstMatch("Cargo.lock", /^name = "wasm-bindgen"\s+version = "(.+)"/m);
  const found = () => outputOf("wasm-bindgen", "--version").split(" ")[1] === version;
  if (found()) return;
  const prefix = join(cache, `wasm-bindgen-${version}`);
  prependPath(prefix);
  if (found()) return;
  say(`compiling wasm-bindgen ${version} into ${prefix} (once, a minute or two)`);
  // Unoptimised, it compiles several times sooner; without debug information, it is far smaller.
  const how = ["--locked", "--debug", "--config=profile.dev.debug=false", "--force", "--root", prefix];
  await run("cargo", ["install", ...how, `wasm-bindgen-cli@${version}`]);
}

/**
 * @param {string} text what a program prints for `--version`
 * @param {string} minimum
 */
function atLeast(text, minimum) {
  const version = text.match(/\d+\.\d+\.\d+/)?.[0] ?? "0";
  return version.localeCompare(minimum, "en", { numeric: true }) >= 0;
}

/** @param {string} prefix */
function prependPath(prefix) {
  process.env.PATH = join(prefix, "bin") + delimiter + process.env.PATH;
}

/**
 * @param {string} file
 * @returns {Record<string, { version: string, optional?: boolean }>}
 */
function lockedPackages(file) {
  return JSON.parse(readFileSync(file, "utf8")).packages;
}

/**
 * @param {string} file
 * @param {RegExp} pattern
 */
function firstMatch(file, pattern) {
  const found = readFileSync(join(root, file), "utf8").match(pattern);
  if (!found) throw new Failure(`${file} has nothing that matches ${pattern}`);
  return found[1];
}
