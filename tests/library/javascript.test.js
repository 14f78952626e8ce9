// What is particular to the npm package.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { test } from "node:test";
import { brotliCompressSync, brotliDecompressSync, gunzipSync, gzipSync } from "node:zlib";
import { TOML } from "../../bin/lib/edit.js";
import { folder, herdgate, root } from "../admin/cli.js";
import { until, useRig } from "../rig/index.js";
import { versioned } from "../rig/scenes.js";
import { built, call } from "./fixtures.js";
import { checks } from "./js/checks.js";

const CODINGS = { gzip: [gzipSync, gunzipSync], br: [brotliCompressSync, brotliDecompressSync] };

const bundle = await built("tests/library/js");
const rig = await useRig({ bundle });

for (const name of Object.keys(checks)) {
  test(name, async () => assert.deepEqual(await call(rig, "check", { name }), { value: null }));
}

for (const [coding, [compress, decompress]] of Object.entries(CODINGS)) {
  test(`a handler's ${coding} decodes as labelled, whether it or the runtime was to encode it`, async () => {
    for (const body of ['{"a":1}', `<p>${randomBytes(50_000).toString("hex")}</p>`]) {
      for (const [encodeBody, bytes] of [["automatic", body], ["manual", compress(body)]]) {
        const { path } = rig.origin.page({ body: bytes });
        for (const accepted of [coding, "identity", coding]) {
          const headers = { "x-label": `${coding} ${encodeBody}`, "accept-encoding": accepted };
          const reply = await rig.fetch(path, { headers });
          const text = String(reply.headers["content-encoding"] ? decompress(reply.body) : reply.body);
          assert.ok(text === body, `${body.length} bytes, ${encodeBody}, for ${accepted}`);
        }
        const headers = { "x-label": `${coding} ${encodeBody}`, "accept-encoding": coding };
        const passed = await rig.fetch(path, { method: "POST", headers });
        assert.ok(String(passed.headers["content-encoding"] ? decompress(passed.body) : passed.body) === body, `${encodeBody}, passed`);
      }
    }
  });
}

test("decoded values count against `memory`", async (t) => {
  const small = await useRig({ bundle, shield: false, kv: false, settings: { memory: "4MiB", max_object: "1MiB" } }, t);
  const route = small.origin.page(versioned());
  const read = async (key, size) => (await call(small, "large", { key, size, path: route.path })).value;

  // Too large to keep decoded: each hit parses the bytes again.
  assert.deepEqual(await read("huge", 50_000), { length: 50_000, kept: false });
  assert.equal(route.calls.length, 1);

  // Together these are 1 MB of JSON, and 9 MB decoded.
  const keys = Array.from({ length: 10 }, (_, i) => `value ${i}`);
  for (const key of keys) assert.equal((await read(key, 10_000)).length, 10_000);
  const filled = route.calls.length;
  for (const key of keys) await read(key, 10_000);
  assert.ok(route.calls.length - filled >= 5, `only ${route.calls.length - filled} were evicted`);
});

test("many cold values in one request leave most of the Free plan's 50 subrequests to the caller", async () => {
  for (const key of ["one request", "the next"]) {
    await rig.settle();
    await rig.resetCounts();
    assert.deepEqual(await call(rig, "many", { key, count: 40 }), { value: null });
    await rig.settle();
    const { cacheReads, cacheWrites } = await rig.counts();
    assert.equal(cacheReads + cacheWrites, 16);
  }
});

test("with no shield, a write clears its data centre even after many cold pages", async (t) => {
  const rig = await useRig({ bundle, shield: false }, t);
  await call(rig, "readsThenWrite", { url: `http://${rig.options.host}/page`, count: 40 });
  await rig.settle();
  assert.equal((await rig.counts()).cacheDeletes, 1);
});

test("at the oldest compatibility date, with no Node APIs, a nested value still needs no slot, and the log names the flag", async (t) => {
  const settings = { origin: { max_concurrency: 1 } };
  const rig = await useRig({ bundle: await built("tests/library/plain"), bare: true, compatibilityDate: "2025-05-05", settings }, t);
  assert.deepEqual((await rig.fetch("/nested")).json(), { nested: "inner", process: "undefined" });
  await until(() => rig.warnings.some(({ message }) => message.includes("Without nodejs_compat")));
});

test("at that date, what init adds tells siblings from nested values", async (t) => {
  const project = folder();
  cpSync(join(root, "tests/library/plain"), project, { recursive: true });
  mkdirSync(join(project, "node_modules"));
  symlinkSync(root, join(project, "node_modules/herdgate"));
  assert.match((await herdgate(["init", project])).out, /the flag nodejs_compat/);
  const { compatibility_date: compatibilityDate, compatibility_flags: compatibilityFlags } = TOML.parse(readFileSync(join(project, "wrangler.toml"), "utf8"));
  const settings = { origin: { max_concurrency: 1 } };
  const rig = await useRig({ bundle: await built(relative(root, project)), bare: true, compatibilityDate, compatibilityFlags, settings }, t);
  assert.deepEqual([(await rig.fetch("/staggered")).json(), rig.warnings], [{ peak: 1 }, []]);
});
