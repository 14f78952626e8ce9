// The rig's models and counts, on which every other test's evidence rests.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { Client } from "../rig/client.js";
import { barrier, sleep, until, useRig } from "../rig/index.js";

const bundle = fileURLToPath(new URL("../rig/fixture", import.meta.url));
const rig = await useRig({ bundle, isolates: 4, dataCentres: 2 });
const ask = async (i, path) => (await rig.isolates[i].fetch(path)).json();

test("every isolate sees one host and the shifted clock", async () => {
  await rig.advance(86_400_000);
  for (const i of rig.isolates.keys()) {
    assert.equal(await ask(i, "/host"), rig.options.host);
    assert.ok((await ask(i, "/now")) > Date.now() + 86_000_000);
  }
});

test("KV caches a miss in each data centre and takes one write a second", async (t) => {
  await rig.freeze(t);
  assert.equal(await ask(3, "/now"), rig.now());
  assert.equal(await ask(1, "/kvGet?k"), null);
  await ask(0, "/kvPut?k");
  assert.match(await ask(0, "/kvPut?k"), /429/);
  assert.deepEqual([await ask(2, "/kvGet?k"), await ask(3, "/kvGet?k")], ["value", null]);
  await rig.advance(60_000);
  assert.equal(await ask(3, "/kvGet?k"), "value");
  const { kvReads, kvWrites, kvThrottled } = await rig.counts();
  assert.deepEqual([kvReads, kvWrites, kvThrottled], [4, 2, 1]);
});

test("each data centre has its own Cache API", async () => {
  await ask(0, "/cachePut?k");
  assert.deepEqual([await ask(2, "/cacheGet?k"), await ask(1, "/cacheGet?k")], ["value", null]);
});

test("objects are counted, held to the row limit, and lose only memory when they end", async () => {
  await rig.resetCounts();
  await ask(0, "/object?write/10");
  assert.match(await ask(0, "/object?write/2100000"), /TOOBIG/);
  assert.deepEqual(await ask(1, "/object?read"), { calls: 2, rows: 1 });
  const { byObject, rowsWritten, subrequests } = await rig.counts();
  assert.deepEqual([byObject, subrequests], [{ one: 3 }, 1]);
  assert.ok(rowsWritten >= 1);
  await rig.evictObjects();
  assert.deepEqual(await ask(1, "/object?read"), { calls: 1, rows: 1 });
  await rig.restartObjects();
  assert.deepEqual(await ask(1, "/object?read"), { calls: 1, rows: 1 });
  await rig.redeploy();
  assert.deepEqual(await ask(1, "/object?read"), { calls: 1, rows: 1 });
});

test("moving the clock fires the alarms that it passes", async () => {
  await ask(0, "/object?alarm");
  assert.equal((await rig.objects()).alarms.length, 1);
  await rig.advance(3_600_000);
  await until(async () => (await ask(0, "/object?read")).rows === 0);
});

test("a switch fails its tier until it is set back", async () => {
  for (const [tier, path] of [["kv", "/kvGet?k"], ["cacheApi", "/cacheGet?k"], ["shield", "/object?read"]]) {
    await rig.set({ [tier]: "fail" });
    assert.match(await ask(0, path), /is down/);
    await rig.set({ [tier]: "ok" });
    assert.equal((await rig.fetch(path)).status, 200);
  }
});

test("settling does not wait for a crashed object's calls, nor for a call that its request gave up on", async (t) => {
  const cutOff = rig.fetch("/object?hang");
  await rig.waiting(1, "/hang");
  await rig.restartObjects();
  assert.equal((await cutOff).status, 500);
  await rig.set({ shield: 60_000 });
  t.after(() => rig.set({ shield: "ok" }));
  await ask(0, "/abandon?read");
  await rig.settle();
});

test("the origin counts requests at once, and a killed isolate answers nobody", async () => {
  const gate = barrier();
  const page = rig.origin.page(() => gate.wait().then(() => ({ body: "ok" })));
  const { replies } = await rig.crowd(4, `/origin?${page.path}`);
  await gate.reached(4);
  await rig.isolates[3].kill();
  gate.open();
  assert.deepEqual((await replies).map((reply) => reply.error ?? reply.status), [200, 200, 200, "ECONNRESET"]);
  assert.equal(rig.origin.peak, 4);
  await rig.settle();
});

test("a connection is used again, unless its last reply was read so late that workerd may have closed it", async () => {
  const { path } = rig.origin.page({ body: "ok" });
  const client = new Client(new URL(rig.at(0).url), rig.options.host);
  // The quick pair is repeated, since a busy machine can make any one exchange slow.
  await until(async () => (await client.fetch("/now"), (await client.fetch("/now")).reused), "a reused connection");
  const late = client.open(`/origin?${path}`, { paused: true });
  await late.head;
  await sleep(2100);
  await late.resume();
  assert.equal((await late.reply).json(), "ok");
  const { status, reused } = await client.fetch("/now");
  client.disconnect();
  assert.deepEqual({ status, reused }, { status: 200, reused: false });
});

test("warnings are captured", async () => {
  await ask(0, "/warn?careful");
  await until(() => rig.warnings.some(({ message }) => message === "careful"));
});

for (const options of [{ via: "service" }, { via: "zone", shield: false }, { bare: true }]) {
  test(`the origin is reached with ${JSON.stringify(options)}`, async (t) => {
    const other = await useRig({ bundle, ...options }, t);
    const page = other.origin.page({ body: "ok" });
    assert.equal((await other.fetch(`/origin?${page.path}`)).json(), "ok");
  });
}
