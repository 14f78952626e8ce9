// Bodies too large to arrive at once: what they cost, and what a client that leaves does to the others.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { barrier, until, useRig } from "../rig/index.js";
import { visit } from "../rig/scenes.js";
import { startFleet } from "../soak/fleet.js";

const MiB = 1 << 20;
const headers = { "cache-control": "max-age=600" };
const rig = await useRig({ settings: { beta: 0 } });

test("a large fill is not handled 4 KiB at a time", async () => {
  const body = Buffer.alloc(4 * MiB, "0123456789");
  const page = rig.origin.page({ headers, body });
  await rig.resetCounts();
  assert.ok((await rig.fetch(page.path)).body.equals(body));
  await rig.settle();
  // Each chunk has a time-out.
  const { timersSet } = await rig.counts();
  assert.ok(timersSet < body.length / 4096 / 2, `${timersSet} timers`);
});

test("hits either side of the size that goes out as a stream are whole, with their length and coding", async () => {
  for (const size of [(64 << 10) - 1, 64 << 10, 3 * MiB]) {
    for (const [coding, body] of [[undefined, randomBytes(size)], ["gzip", gzipSync(randomBytes(size))]]) {
      const page = rig.origin.page({ headers: { ...headers, ...(coding && { "content-encoding": coding }) }, body });
      const accepts = { "accept-encoding": "gzip" };
      await visit(rig, page.path, { headers: accepts });
      const left = rig.at(0).open(page.path, { headers: accepts });
      await left.head;
      left.reset();
      for (const hit of await rig.burst(3, page.path, { headers: accepts })) {
        assert.deepEqual([hit.cache.detail, hit.headers["content-length"], hit.headers["content-encoding"]], ["memory", String(body.length), coding]);
        assert.ok(hit.body.equals(body));
      }
      const part = await rig.fetch(page.path, { headers: { ...accepts, range: "bytes=1-" } });
      assert.ok(part.status === 206 && part.body.equals(body.subarray(1)));
    }
  }
});

test("a client that resets does not hold up a shared download of known length", async () => {
  const gate = barrier();
  const piece = Buffer.alloc(2 * MiB, "0123456789");
  const page = rig.origin.page(async ({ response }) => {
    response.writeHead(200, { ...headers, "content-length": 3 * piece.length }).write(piece);
    await gate.wait();
    response.write(piece);
    response.end(piece);
  });
  const received = (call) => call.chunks.reduce((sum, chunk) => sum + chunk.length, 0);
  const stays = rig.at(0).open(page.path);
  await stays.head;
  const leaves = rig.at(0).open(page.path);
  await until(() => received(leaves) === piece.length);
  // The body is now too slow to store, so it goes at the pace of its slowest reader.
  await rig.advance(30_000);
  leaves.reset();
  gate.open();
  // Waiting for a reader takes a timer of 15 s to end; this limit only ends a stuck test.
  await until(() => received(stays) === 3 * piece.length, "the rest of the body", 14_000);
  assert.equal((await stays.reply).complete, true);
});

test("replicas in one isolate share one budget", async (t) => {
  const fleet = await startFleet({ isolates: 2, dataCentres: 2, kv: false, settings: { rules: [{ path: "/*", replicas: 1 }] } });
  t.after(fleet.close);
  const page = fleet.rig.origin.page({ headers, body: Buffer.alloc(3 * MiB) });
  for (let i = 0; i < 16; i++) {
    for (const isolate of fleet.rig.isolates) await isolate.fetch(page.path + i);
  }
  await fleet.rig.settle();
  const { buffers } = await fleet.gauges.at(-1).memory();
  assert.ok(buffers > 3 * MiB && buffers < 20 * MiB, `the objects hold ${buffers} bytes`);
});
