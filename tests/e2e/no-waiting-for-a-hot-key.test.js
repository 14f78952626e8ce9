import assert from "node:assert/strict";
import { test } from "node:test";
import { useRig } from "../rig/index.js";
import { elapse, tally, traffic, versioned } from "../rig/scenes.js";

async function runHotKey(t, rig, { maxAge, ...rate }) {
  // An isolate's first request compiles the module, which must not count as the cost of a fill.
  await rig.burst(rig.isolates.length, rig.origin.page(versioned("max-age=60")).path);
  await rig.settle();
  await rig.resetCounts();
  const page = rig.origin.page((call) => elapse(rig, 300).then(() => versioned(`max-age=${maxAge}`)(call)));
  await rig.fetch(page.path);
  // A refresh takes the origin's 300 ms and no more: on its way there and back, the clock waits for it.
  const ready = () => rig.settle(() => rig.origin.active > 0);
  const replies = await traffic(t, rig, { ...rate, ready }, (i) => rig.at(i).fetch(page.path));
  const { originFetches, objectCalls, kvReads, kvWrites, kvThrottled } = await rig.counts();
  t.diagnostic(JSON.stringify({ originFetches, objectCalls, kvReads, kvWrites, kvThrottled }));
  t.diagnostic(`answered by ${JSON.stringify(tally(replies, ({ cache }) => cache.detail))}`);
  const outcome = ({ status, cache }) => `${status} ${!cache.hit ? "waited" : cache.ttl > 0 ? "fresh" : "stale"}`;
  assert.deepEqual(tally(replies, outcome), { "200 fresh": replies.length });
  return { originFetches, kvThrottled };
}

test("with no shield, nobody waits for a hot key or gets it stale", async (t) => {
  const rig = await useRig({ shield: false }, t);
  const { originFetches } = await runHotKey(t, rig, { maxAge: 3, perSecond: 100, seconds: 9 });
  assert.ok(originFetches <= 7);
});

test("on 32 isolates, five lifetimes of a hot key cost at most 10 fetches and nobody waits", async (t) => {
  const rig = await useRig({ isolates: 32, dataCentres: 8 }, t);
  const { originFetches, kvThrottled } = await runHotKey(t, rig, { maxAge: 4, perSecond: 200, seconds: 20 });
  assert.ok(originFetches <= 10);
  assert.equal(kvThrottled, 0);
});
