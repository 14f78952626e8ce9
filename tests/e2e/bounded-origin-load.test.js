import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { barrier, until, useRig } from "../rig/index.js";
import { assertAll, hold, inLanes, tally, testRuntimeIsQuiet, versioned, visit } from "../rig/scenes.js";

const PAGE = { headers: { "cache-control": "max-age=60" }, body: "ok" };

describe("max_concurrency = 4 on 32 isolates", async () => {
  const settings = { origin: { max_concurrency: 4 }, rules: [{ path: "/bypass/*", bypass: true }] };
  const rig = await useRig({ isolates: 32, dataCentres: 8, cacheApi: false, settings });

  test("2,000 cold keys never put a fifth request on the origin, and never leave a slot unused", async () => {
    // The origin answers only in full sets of four, so one unused slot would stall it. The pause
    // gives a fifth request time to show.
    let set;
    const page = rig.origin.page(async ({ n }) => {
      if (n % 4 === 1) set = barrier();
      if (n % 4 === 0) setTimeout(set.open, 5);
      await set.wait();
      return PAGE;
    });
    assertAll(await inLanes(2000, 64, (i) => rig.at(i).fetch(page.path + i)), "ok");
    assert.deepEqual([page.calls.length, rig.origin.peak], [2000, 4]);
  });

  test("a slot is held until the body has ended", async () => {
    const page = rig.origin.page(({ response }) => {
      response.writeHead(200, PAGE.headers).write("o");
      setTimeout(() => response.end("k"), 100);
    });
    await rig.resetCounts();
    assertAll(await rig.burst(24, (i) => page.path + i), "ok");
    assert.ok(rig.origin.peak <= 4, `${rig.origin.peak} at once`);
  });

  test("bypassed traffic and writes are not capped", async () => {
    const page = rig.origin.page(PAGE, "/bypass");
    const gate = hold(page);
    const replies = rig.burst(20, page.path, (i) => ({ method: i % 2 ? "POST" : "GET" }));
    await gate.reached(20);
    gate.open();
    assertAll(await replies, "ok");
  });

  testRuntimeIsQuiet(rig);
});

describe("max_concurrency = 1", async () => {
  const rig = await useRig({ isolates: 4, dataCentres: 4, settings: { origin: { max_concurrency: 1 } } });

  /** Takes the only slot, until the barrier that this gives is opened. */
  async function occupy(isolate = rig.at(0)) {
    const page = rig.origin.page(PAGE);
    const gate = hold(page);
    isolate.open(page.path);
    await gate.reached();
    await rig.resetCounts();
    return gate;
  }

  test("waiting clients are served before background refreshes", async (t) => {
    await rig.freeze(t);
    const stale = rig.origin.page(versioned("max-age=60, stale-while-revalidate=600"));
    await rig.burst(3, (i) => stale.path + i);
    await rig.settle();
    await rig.advance(61_000);
    const gate = await occupy();
    await rig.burst(3, (i) => stale.path + i);
    await rig.waiting(3, "/admit");
    const cold = rig.origin.page(PAGE);
    const replies = rig.burst(3, (i) => cold.path + i);
    await rig.waiting(6, "/admit");
    gate.open();
    assertAll(await replies, "ok");
    await rig.settle();
    const order = rig.origin.calls.map((call) => (call.path.startsWith(cold.path) ? "client" : "refresh"));
    assert.deepEqual(order, ["client", "client", "client", "refresh", "refresh", "refresh"]);
  });

  test("every ending of a fill gives its slot back", async () => {
    const endings = [{ status: 500 }, versioned("private"), { status: 404 }, ({ response }) => void response.destroy()];
    for (const script of endings) {
      await rig.fetch(rig.origin.page(script).path);
      assertAll([await rig.at(1).fetch(rig.origin.page(PAGE).path)], "ok");
    }
  });

  testRuntimeIsQuiet(rig);

  test("the slot of a killed isolate comes back", async () => {
    const doomed = rig.isolates[3];
    const gate = await occupy(doomed);
    await doomed.kill();
    gate.open();
    const page = rig.origin.page(PAGE);
    await until(async () => (await rig.fetch(page.path)).status === 200, "a fill to get the slot");
  });
});

test("those who get no slot in time get stale, or a 503 with Retry-After", async (t) => {
  // The first fill is the only one that this rate allows.
  const settings = { origin: { max_rate: 0.001, timeout: "3s" } };
  const rig = await useRig({ isolates: 4, dataCentres: 4, settings }, t);
  const stale = rig.origin.page(versioned("max-age=60"));
  await visit(rig, stale.path);
  await rig.advance(61_000);

  const cold = rig.origin.page(PAGE);
  const [old, refused] = await Promise.all([rig.fetch(stale.path), rig.burst(40, (i) => cold.path + i)]);
  assertAll([old], "v1");
  const outcome = ({ status, cache, headers }) => `${status} ${cache.detail} ${Number(headers["retry-after"]) >= 1}`;
  assert.deepEqual(tally(refused, outcome), { "503 over-budget true": 40 });
  assert.equal(cold.calls.length, 0);
});

test("max_rate holds across isolates", async (t) => {
  const rig = await useRig({ isolates: 8, dataCentres: 4, settings: { origin: { max_rate: 20 } } }, t);
  const page = rig.origin.page(PAGE);
  const start = performance.now();
  assertAll(await inLanes(100, 16, (i) => rig.at(i).fetch(page.path + i)), "ok");
  const starts = page.calls.map((call) => call.start);
  const busiest = Math.max(...starts.map((from) => starts.filter((at) => at >= from && at < from + 1000).length));
  t.diagnostic(`100 fills in ${Math.round(starts.at(-1) - start)} ms; ${busiest} in the busiest second`);
  // Counted from the start, since a busy machine can bunch fills that were admitted apart.
  for (const [i, at] of starts.entries()) assert.ok(i <= 20 * ((at - start) / 1000 + 1), `fill ${i} came early`);
});
