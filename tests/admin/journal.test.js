// The purge journal at scale. The clock is frozen wherever calls are counted against time.

import assert from "node:assert/strict";
import { test } from "node:test";
import { until, useRig } from "../rig/index.js";
import { assertAll, hold, inLanes, testRuntimeIsQuiet, versioned } from "../rig/scenes.js";
import { LAG, LONG, ask, everywhere, journalRecords, passLag, purge, range } from "./operator.js";

const MAX_RECORDS = 4096;
const BUDGET = 8;
const rig = await useRig({
  isolates: 4,
  dataCentres: 4,
  settings: { beta: 0, origin: { max_concurrency: BUDGET } },
});

test("10,000 hits on a tagged page cost at most one object call per isolate per half purge_lag", async (t) => {
  const page = rig.origin.page(versioned(LONG, { "cache-tag": "a,b,c" }));
  await rig.freeze(t);
  await everywhere(rig, page.path);
  await rig.resetCounts();
  const [steps, step] = [40, 500];
  for (let i = 0; i < steps; i++) {
    await rig.advance(step);
    assertAll(await inLanes(250, 16, (n) => rig.at(n).fetch(page.path)), "v1");
    await rig.settle();
  }
  const { objectCalls, kvReads } = await rig.counts();
  const allowed = (rig.isolates.length * steps * step) / (LAG / 2);
  t.diagnostic(`${objectCalls} object calls for 10,000 hits on 4 isolates in 20 s; ${allowed} allowed`);
  assert.ok(objectCalls > 0 && objectCalls <= allowed);
  assert.equal(kvReads, 0);
});

/** Purges `count` tags that no entry has. */
async function flood(count) {
  const run = rig.now();
  for (let done = 0; done < count; done += 1000) {
    await ask(rig, "purge", { tags: range(1000, (i) => `${run}-${done + i}`) });
  }
  await passLag(rig);
}

test("after 100,000 purges the journal is bounded, nothing purged is back and the rest costs no fetch", async (t) => {
  const pages = () => range(8, () => rig.origin.page(versioned(LONG)));
  const [hard, soft, untouched] = [pages(), pages(), pages()];
  // The last isolate stays out of it until the end. The others keep their old copies in every tier.
  for (const { path } of [...hard, ...soft, ...untouched]) await rig.burst(3, path);
  await rig.settle();
  await ask(rig, "purge", { files: hard.map(({ path }) => path) });
  await ask(rig, "purge", { files: soft.map(({ path }) => path), soft: true });
  await flood(100_000);

  const records = await journalRecords(rig);
  t.diagnostic(`${records} records in the journal after 100,000 purges`);
  assert.ok(records <= MAX_RECORDS);
  for (const page of hard) assertAll(await everywhere(rig, page.path), "v2");
  for (const page of soft) {
    assert.equal((await rig.isolates[1].fetch(page.path)).cache.detail, "soft-purged");
    await page.called(2);
  }
  for (const page of untouched) assertAll(await everywhere(rig, page.path), "v1");
  const again = await everywhere(rig, untouched[0].path);
  assert.deepEqual(new Set(again.map((reply) => reply.cache.detail)), new Set(["memory"]));

  await rig.redeploy();
  assert.equal(await journalRecords(rig), records, "what was trimmed is gone from storage too");
  await passLag(rig);
  for (const page of [...hard, ...soft]) assertAll(await everywhere(rig, page.path), "v2");
  for (const page of untouched) assertAll(await everywhere(rig, page.path), "v1");
});

test("a fill by an isolate whose copy of the journal was overtaken by a trim is kept", async (t) => {
  const page = rig.origin.page(versioned(LONG));
  await rig.freeze(t);
  await everywhere(rig, "/unrelated");
  for (let i = 0; i < 6; i++) await ask(rig, "purge", { tags: range(1000, (n) => `overtaken-${i}-${n}`) });
  await rig.settle();
  await rig.isolates[1].fetch(page.path);
  await passLag(rig);
  assertAll(await everywhere(rig, page.path), "v1");
});

// Each page is a whole fill through the shield, so the full size takes minutes: set HERDGATE_PAGES=10000.
const PAGES = Number(process.env.HERDGATE_PAGES ?? 500);

test(`purging ${PAGES} hot pages at once stays within the origin budget`, async (t) => {
  const site = rig.origin.page({ headers: { "cache-control": LONG, "cache-tag": "site" }, body: "v1" });
  const readAll = () => inLanes(PAGES, 4 * BUDGET, (i) => rig.at(i).fetch(`${site.path}${i}`));
  // The stores play no part in the budget.
  await rig.set({ cacheApi: "fail", kv: "fail" });
  // On a slow machine the queue would outlast the gate's patience.
  await rig.freeze(t);
  assertAll(await readAll(), "v1");
  assert.ok((await readAll()).every((reply) => reply.cache.detail === "memory"));

  site.script = { ...site.script, body: "v2", delay: 5 };
  await purge(rig, { tags: ["site"] });
  await rig.resetCounts();
  const gate = hold(site);
  const replies = readAll();
  await until(async () => (await ask(rig, "stats")).budget.queued > 2 * BUDGET, "a queue for the origin");
  gate.open();
  assertAll(await replies, "v2");
  t.diagnostic(`${rig.origin.calls.length} fetches, at most ${rig.origin.peak} at once, for a budget of ${BUDGET}`);
  assert.equal(rig.origin.calls.length, PAGES);
  assert.ok(rig.origin.peak <= BUDGET);
});

testRuntimeIsQuiet(rig);
