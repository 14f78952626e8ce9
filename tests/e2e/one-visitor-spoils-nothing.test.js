import assert from "node:assert/strict";
import { test } from "node:test";
import { barrier, until, useRig } from "../rig/index.js";
import { assertAll, hold, stampede, versioned, visit } from "../rig/scenes.js";

const rig = await useRig({ isolates: 3, patient: true, settings: { origin: { max_concurrency: 2 } } });
const as = (headers) => ({ headers });

test("one user's rate limit does not lock out other users", async () => {
  const page = rig.origin.page(({ headers }) =>
    headers.authorization === "greedy"
      ? { status: 429, headers: { "retry-after": "300" } }
      : { headers: { "cache-control": "private" }, body: "mine" },
  );
  await stampede(rig, page, 6, as({ authorization: "greedy" }));
  await rig.settle();
  assertAll(await rig.burst(3, page.path, as({ authorization: "modest" })), "mine");
});

test("a cookie that crashes the origin fails only the visitor who sent it", async () => {
  const [good, crash] = [versioned("public, max-age=60"), barrier()];
  const page = rig.origin.page(async (call) => (call.headers.cookie ? crash.wait().then(() => void call.response.destroy()) : good(call)));
  const culprit = rig.fetch(page.path, as({ cookie: "sid=%" }));
  await until(() => page.calls.length === 1);
  await rig.resetCounts();
  const others = rig.burst(6, page.path);
  await until(async () => (await rig.counts()).requests >= 6);
  crash.open();
  assert.deepEqual([(await culprit).status, ...(await others).map(({ status }) => status)], [502, 200, 200, 200, 200, 200, 200]);
});

for (const status of [403, 431]) {
  test(`a ${status} for the visitor who set off a refresh leaves the stale page for the others`, async () => {
    const good = versioned("max-age=10, stale-while-revalidate=600");
    const page = rig.origin.page((call) => (call.headers["x-bot"] ? { status } : good(call)));
    await visit(rig, page.path);
    await rig.advance(11_000);
    await visit(rig, page.path, as({ "x-bot": "1" }));
    assert.equal(page.calls.length, 2);
    assert.equal((await visit(rig, page.path)).text, "v1");
  });
}

test("an anonymous refresh is not stored as the variant of the visitor who set it off", async () => {
  const page = rig.origin.page((call) => ({
    headers: { "cache-control": "max-age=10, stale-while-revalidate=60", ...(call.n > 1 && { vary: "cookie" }) },
    body: call.headers.cookie ?? "anonymous",
  }));
  await visit(rig, page.path);
  await rig.advance(11_000);
  await visit(rig, page.path, as({ cookie: "user=a" }));
  assert.equal((await visit(rig, page.path, as({ cookie: "user=a" }))).text, "user=a");
});

test("a write is not lost on a request that a marker sent straight to the origin", async () => {
  const page = rig.origin.page(versioned("no-store"));
  await visit(rig, page.path);
  page.script = { headers: { "cache-control": "max-age=3600" }, body: "old" };
  const gate = hold(page);
  const reading = rig.fetch(page.path);
  await page.called(2);
  page.script = { headers: { "cache-control": "max-age=3600" }, body: "new" };
  await rig.at(1).fetch(page.path, { method: "POST", body: "change" });
  await until(() => rig.at(1).isIdle(), "the shard to hear of the write");
  gate.open();
  await reading;
  await rig.settle();
  await rig.advance(6000);
  assert.equal((await visit(rig, page.path, {}, 2)).text, "new");
});

test("a new isolate honours its data centre's old copy of the journal while the shield hangs", async (t) => {
  const fleet = await useRig({ isolates: 2, patient: true }, t);
  const page = fleet.origin.page(versioned("max-age=3600"));
  await visit(fleet, page.path);
  await visit(fleet, page.path, { method: "PURGE", headers: fleet.admin });
  await fleet.advance(120_000);
  await fleet.set({ shield: "hang" });
  assert.equal((await fleet.at(1).fetch(page.path)).text, "v2");
});
