// What is particular to the Rust crate.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { useRig } from "../rig/index.js";
import { versioned } from "../rig/scenes.js";
import { built, call } from "./fixtures.js";

const bundle = await built("tests/library/rust");
const rig = await useRig({ bundle, isolates: 2 });

test("a dependant exports its own fetch and the shield, and none of the npm package's functions", () => {
  const bindings = readFileSync(new URL("rust/pkg/worker.js", import.meta.url), "utf8");
  const names = [...bindings.matchAll(/^export (?:function|class|\{ \w+ as) (\w+)/gm)].map(([, name]) => name);
  assert.deepEqual(names.filter((name) => /^(fetch|respond|check|value.*|purge|Herdgate.*)$/.test(name)), [
    "HerdgateShield",
    "fetch",
  ]);
});

test("values come back exactly, and a change stays with its caller", async () => {
  const { value } = await call(rig, "types", { key: "awkward" });
  assert.match(value.expected, /Some\(NaN\), Some\(-0\.0\)/);
  assert.deepEqual([value.found, value.afterChange, value.shared], [value.expected, value.expected, true]);
  assert.match(value.unreadable, /NeverReadsBack cannot be stored.*missing field `_needed`/);
});

test("a value of another type is computed again, once", async () => {
  const route = rig.origin.page(versioned());
  const ask = { key: "retyped", path: route.path };
  for (const isolate of rig.isolates) assert.deepEqual(await call(isolate, "value", ask), { value: "v1" });
  await rig.settle();
  for (const isolate of rig.isolates) {
    assert.deepEqual(await call(isolate, "later", ask), { value: { added: "v2" } });
    await rig.settle();
  }
});

test("a response that the runtime would refuse does not end the isolate", async () => {
  const answer = (status) => rig.fetch(`/status-${status}`, { headers: { "x-handler": "1", "x-status": status } });
  assert.equal((await answer(204)).status, 204);
  assert.match((await answer(600)).text, /caught: .*status 600/);
  assert.equal((await answer(200)).text, "a body");
});

test("a bypassed request's handler is dropped when it times out", async (t) => {
  const rig = await useRig({ bundle, settings: { bypass: true, origin: { timeout: "1s" } } }, t);
  const stuck = rig.origin.page(() => new Promise(() => {}));
  assert.equal((await rig.fetch(stuck.path, { headers: { "x-handler": "1" } })).status, 504);
  assert.deepEqual(await call(rig, "handlers", {}), { value: 0 });
});
