// Set-up on machines that lack things. Each machine is a folder of shell scripts that stand in for its programs.

import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, unlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { checkout } from "./checkout.js";

const lock = readFileSync(new URL("../../Cargo.lock", import.meta.url), "utf8");
const BINDGEN = lock.match(/name = "wasm-bindgen"\s+version = "(.+)"/)[1];

const rustc = (version) => `case $1 in --version) echo "rustc ${version}";; *) echo "$HOME/wasm-target";; esac`;
const installer = (name, effect) => `[ $1 = --version ] && echo 1.0.0 && exit; echo "${name} $*" >> "$HOME/log"; ${effect}`;
const ADD_TARGET = `/bin/mkdir "$HOME/wasm-target"`;
const COMPLETE = { node: "echo v26.0.0", rustc: rustc("1.100.0"), "wasm-bindgen": `echo wasm-bindgen ${BINDGEN}` };

function machine(t, programs, { wasmTarget = true } = {}) {
  const { path, launch } = checkout(t, { build: false });
  mkdirSync(path("path"));
  if (wasmTarget) mkdirSync(path("wasm-target"));
  for (const [name, script] of Object.entries({ ...programs, job: 'echo "job $1"; exit 3' })) {
    writeFileSync(path("path", name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  }
  const env = { PATH: path("path"), HOME: path(), XDG_CACHE_HOME: "", CARGO_HOME: "" };
  return {
    path,
    run: () => launch(process.execPath, ["scripts/run.js", "job", "a b"], env).done,
    installs: () => (existsSync(path("log")) ? readFileSync(path("log"), "utf8").trim().split("\n") : []),
  };
}

const RAN = { status: 3, output: "job a b\n" };

test("a machine that suffices has nothing installed, and the command's status is passed on", async (t) => {
  const { run, installs } = machine(t, { ...COMPLETE, rustup: installer("rustup", "") });
  assert.deepEqual(await run(), RAN);
  assert.deepEqual(installs(), []);
});

test("rustup adds the wasm target", async (t) => {
  const { run, installs } = machine(t, { ...COMPLETE, rustup: installer("rustup", ADD_TARGET) }, { wasmTarget: false });
  assert.equal((await run()).status, RAN.status);
  assert.deepEqual(installs(), ["rustup target add wasm32-unknown-unknown"]);
});

test("an old Node or Rust is named, with what to install", async (t) => {
  const { status, output } = await machine(t, { node: "echo v24.1.0", rustc: rustc("1.99.0") }).run();
  assert.equal(status, 1);
  assert.match(output, /Node 26 or later \(found v24\.1\.0\)/);
  assert.match(output, /Rust 1\.100 or later \(found rustc 1\.99\.0\)/);
  assert.match(output, /rustup target add wasm32-unknown-unknown/);
});

test("a wasm-bindgen of another version than the lockfile's is not used", async (t) => {
  const programs = { ...COMPLETE, "wasm-bindgen": "echo wasm-bindgen 0.2.1", cargo: installer("cargo", "") };
  const { run, installs } = machine(t, programs);
  await run();
  assert.match(installs()[0], new RegExp(`^cargo install --locked .*\\.cache/herdgate/.* wasm-bindgen-cli@${BINDGEN}$`));
});

test("npm packages are installed when missing or outdated, and never through a link", async (t) => {
  const effect = "/bin/mkdir -p node_modules; /bin/cp package-lock.json node_modules/.package-lock.json";
  const { run, installs, path } = machine(t, { ...COMPLETE, npm: installer("npm", effect) });
  const pin = (version) =>
    writeFileSync(path("package-lock.json"), JSON.stringify({ packages: { "node_modules/wrangler": { version } } }));
  const installsAfterRun = async () => (await run(), installs().length);

  pin("1.0.0");
  assert.equal(await installsAfterRun(), 0);
  unlinkSync(path("node_modules"));
  assert.equal(await installsAfterRun(), 1);
  assert.equal(await installsAfterRun(), 1);
  pin("2.0.0");
  assert.equal(await installsAfterRun(), 2);
});
