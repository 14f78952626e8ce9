import assert from "node:assert/strict";
import { readFileSync, readdirSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { extname } from "node:path";
import { test } from "node:test";
import { root } from "../../scripts/lib/process.js";
import { cargoHome } from "../../scripts/lib/toolchain.js";
import { checkout } from "./checkout.js";

test("dist/ holds one module and its wasm, with nothing of the demo or of this machine", (t) => {
  const project = checkout(t);
  const files = readdirSync(project.path("dist"));
  assert.deepEqual(files.map(extname).sort(), [".js", ".wasm"]);
  for (const file of files) {
    const bytes = readFileSync(project.path("dist", file));
    for (const text of ["/demo/slow", root, cargoHome, `${homedir()}/.`]) {
      assert.ok(!bytes.includes(text), `${file} holds ${text}`);
    }
  }
});

test("a build repeats only the steps whose input or output changed", async (t) => {
  const project = checkout(t);
  const bundledOnly = { status: 0, output: "herdgate: bundling dist/\n" };
  assert.deepEqual(await project.npm("build"), { status: 0, output: "" });

  project.append("js/worker.js", "globalThis.edited = true;\n");
  assert.deepEqual(await project.npm("build"), bundledOnly);
  assert.match(readFileSync(project.path("dist/worker.js"), "utf8"), /globalThis\.edited/);

  rmSync(project.path("dist/worker.js"));
  assert.deepEqual(await project.npm("build"), bundledOnly);
});

test("the committed configuration deploys with no ids to paste in", async (t) => {
  const { status, output } = await checkout(t).npm("deploy", "--dry-run");
  assert.equal(status, 0, output);
  assert.match(output, /HERDGATE_KV/);
  assert.match(output, /HERDGATE_SHIELD/);
});

test("the example settings are valid once uncommented", async (t) => {
  const project = checkout(t);
  const [, examples] = readFileSync(project.path("wrangler.toml"), "utf8").split("\n[vars]\n");
  const lines = examples.match(/(?<=^# )(\[.*|\w+ = .*)/gm);
  assert.ok(lines.includes("[[vars.HERDGATE.rules]]"));
  project.append("wrangler.toml", lines.join("\n"));
  assert.deepEqual(await project.npm("build", "pkg", "--check=wrangler.toml"), { status: 0, output: "" });
});

test("npm run deploy stops on a bad setting with that message alone", async (t) => {
  const project = checkout(t);
  project.append("wrangler.toml", "[vars.HERDGATE]\nbetta = 2\n");
  const { status, output } = await project.npm("deploy", "--dry-run");
  assert.equal(status, 1);
  assert.match(output, /^herdgate: wrangler\.toml: .*betta.*beta.*\n$/);
});

test("wrangler itself refuses to deploy bad settings", async (t) => {
  const cases = [
    ["a table", "[vars.HERDGATE]\nmemory = 'lots'\n", [], /memory.*lots/],
    ["JSON text", `HERDGATE = '{"betta": 2}'\n`, [], /betta.*beta/],
    ["an origin", "ORIGIN = 'ftp://127.0.0.1'\n", [], /ORIGIN.*ftp:/],
    ["an environment", "[env.staging.vars.HERDGATE]\njitter = 7\n", ["--env=staging"], /env\.staging.*jitter/],
  ];
  for (const [name, text, args, message] of cases) {
    await t.test(`in ${name}`, async (t) => {
      const project = checkout(t);
      project.append("wrangler.toml", text);
      const { status, output } = await project.launch(process.execPath, ["scripts/run.js", "wrangler", "deploy", "--dry-run", ...args]).done;
      assert.equal(status, 1);
      assert.match(output, message);
      assert.doesNotMatch(output, /Total Upload/);
    });
  }
});

test("the demo page deploys as static assets", async (t) => {
  const { status, output } = await checkout(t).npm("deploy:demo", "--dry-run");
  assert.equal(status, 0, output);
  assert.match(output, /Read \d+ files from the assets directory .*www/);
});
