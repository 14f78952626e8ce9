import assert from "node:assert/strict";
import { test } from "node:test";
import { useRig } from "../rig/index.js";
import { fresh, visit } from "./common.js";

const rig = await useRig({ settings: { beta: 0, jitter: 0 } });
const inSeconds = (seconds) => new Date(rig.now() + seconds * 1000).toUTCString();

test("the lifetime comes from the most specific field that gives one", async (t) => {
  await rig.freeze(t);
  for (const [headers, expected] of [
    [{ expires: inSeconds(100) }, 100],
    [{ expires: inSeconds(100), "cache-control": "Public,Max-Age=200" }, 200],
    [{ "cache-control": ["max-age=200", "s-maxage=300"] }, 300],
    [{ "cache-control": "no-cache", "cdn-cache-control": "max-age=400", expires: "0" }, 400],
    [{ "cdn-cache-control": "max-age=400", "cloudflare-cdn-cache-control": "max-age=500" }, 500],
    [{ "cache-control": "max-age=200", "cdn-cache-control": "max-age=400, &&" }, 200],
    [{ "cache-control": "max-age=200", age: "50" }, 150],
    [{ "cache-control": "max-age=200", "cdn-cache-control": "max-age=0" }, "no-cache"],
    [{ "cache-control": "max-age=200", "cdn-cache-control": "private" }, "private"],
    [{ "cache-control": "no-store", "cdn-cache-control": "max-age=400" }, "no-store"],
    [{ "cache-control": "max-age=200", "surrogate-control": "no-store" }, "no-store"],
    [{ expires: "0" }, "no-cache"],
    [{ "last-modified": inSeconds(-1e6) }, "no-lifetime"],
  ]) {
    const page = rig.origin.page({ headers });
    await visit(rig, page.path);
    const { cache } = await visit(rig, page.path);
    assert.equal(cache.hit ? cache.ttl : cache.detail, expected, JSON.stringify(headers));
  }
});

test("every status that has a lifetime is stored, with or without a body", async () => {
  for (const status of [200, 203, 204, 205, 299, 300, 301, 302, 303, 307, 308, 400, 403, 404, 405, 410, 451, 501, 599]) {
    const body = status === 204 || status === 205 ? "" : "body";
    const page = rig.origin.page({ status, ...fresh(body) });
    await visit(rig, page.path);
    const reply = await visit(rig, page.path);
    assert.deepEqual([reply.status, reply.text, reply.cache.hit], [status, body, true]);
  }
});

test("must-understand keeps a status that we do not know out of the cache", async () => {
  for (const [status, calls] of [[200, 1], [299, 2]]) {
    const page = rig.origin.page({ status, headers: { "cache-control": "max-age=60, must-understand" } });
    for (let i = 0; i < 2; i++) await visit(rig, page.path);
    assert.equal(page.calls.length, calls, String(status));
  }
});

test("a response that arrives expired is not given to a request that follows it at once", async () => {
  const page = rig.origin.page(async (call) => {
    // Holds back the first fill's publish, so that its lease is still open when the second request asks.
    if (call.n === 1) await rig.set({ shield: 400 });
    return fresh(`v${call.n}`, { age: "90" });
  });
  assert.equal((await rig.fetch(page.path)).text, "v1");
  await rig.set({ shield: "ok" });
  assert.equal((await visit(rig, page.path)).text, "v2");
});
