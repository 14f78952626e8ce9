// The quick parts of installing. `npm run check:install` has the ways that compile.

import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { exitStatus, root } from "../../scripts/lib/process.js";
import { checkout } from "../tooling/checkout.js";

test("the packed tarball installs without Rust, and runs the example and the proxy", async () => {
  assert.equal(await exitStatus(process.execPath, ["scripts/check-install.js", "npm-pack"], { cwd: root }), 0);
});

test("installing a checkout's own dependencies builds nothing", async (t) => {
  const copy = checkout(t, { build: false });
  const { name, version, type, engines, scripts } = JSON.parse(readFileSync(copy.path("package.json"), "utf8"));
  for (const path of ["node_modules", "package-lock.json", "pkg"]) rmSync(copy.path(path), { recursive: true });
  writeFileSync(copy.path("package.json"), JSON.stringify({ name, version, type, engines, scripts }));
  for (const command of ["install", "ci"]) {
    const { status, output } = await copy.launch("npm", [command, "--offline", "--no-audit", "--loglevel=notice"]).done;
    assert.match(output, /scripts\/prepare\.js/);
    assert.deepEqual([status, existsSync(copy.path("pkg"))], [0, false]);
  }
});
