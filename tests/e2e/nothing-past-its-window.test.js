import assert from "node:assert/strict";
import { test } from "node:test";
import { assertAll, stampede, versioned, visit, withAndWithoutShield } from "../rig/scenes.js";

const settings = {
  beta: 0,
  jitter: 0,
  rules: [
    { path: "/xfetch/*", beta: 100 },
    { path: "/swr/*", stale_while_revalidate: "1h" },
  ],
};

withAndWithoutShield({ settings, patient: true }, (rig) => {
  /** A page that was filled `age` seconds ago. */
  async function aged(age, script, folder) {
    const page = rig.origin.page(script, folder);
    await visit(rig, page.path);
    await rig.advance(age * 1000);
    return page;
  }

  test("a hit tells its age and what is left of its lifetime", async () => {
    const page = await aged(200, versioned("max-age=600"));
    const { cache, headers } = await rig.fetch(page.path);
    assert.deepEqual([cache.hit, cache.detail, cache.ttl + Number(headers.age)], [true, "memory", 600]);
    assert.ok(Number(headers.age) >= 200 && Number(headers.age) < 260);
  });

  test("after a long pause nothing past stale-while-revalidate is served", async () => {
    const page = await aged(3.1, versioned("max-age=1, stale-while-revalidate=2"));
    page.script = versioned("max-age=60");
    assertAll(await rig.burst(8, page.path), "v2");
  });

  test("stale_if_error counts from an Expires that was already past", async () => {
    for (const [secondsPast, status] of [[200, 200], [400, 503]]) {
      const expires = new Date(rig.now() - secondsPast * 1000).toUTCString();
      const page = await aged(0, { headers: { expires, etag: '"a"' }, body: "old" });
      page.script = { status: 503 };
      assert.equal((await rig.fetch(page.path)).status, status, `${secondsPast} s past`);
    }
  });

  test("a Date cut to whole seconds does not eat the lifetime", async (t) => {
    const page = rig.origin.page(versioned("max-age=1"));
    await rig.freeze(t);
    await rig.advance(1950 - (rig.now() % 1000));
    await visit(rig, page.path);
    await rig.advance(900);
    assert.equal((await visit(rig, page.path)).text, "v1");
    await rig.advance(100);
    assert.equal((await visit(rig, page.path)).text, "v2");
  });

  test("a refresh that gets a 503 leaves the old body, and retries back off", async (t) => {
    const page = await aged(61, versioned("max-age=60, stale-while-revalidate=600"));
    page.script = { status: 503 };
    await rig.freeze(t);
    for (let second = 0; second < 30; second++) {
      assertAll(await rig.burst(8, page.path), "v1");
      await rig.settle();
      await rig.advance(1000);
    }
    const retries = page.calls.length - 1;
    t.diagnostic(`240 requests over 30 s: ${retries} retries`);
    assert.ok(retries >= 2 && retries <= 10);
    await rig.advance(600_000);
    assert.ok((await rig.fetch(page.path)).status >= 500);
  });

  test("status and body follow an origin that goes 200, 404, 200", async () => {
    const page = await aged(0, versioned("max-age=60"));
    for (const [status, text] of [[404, "v2"], [200, "v3"]]) {
      await rig.advance(61_000);
      page.script = versioned("max-age=60", {}, { status });
      assertAll(await stampede(rig, page, 8), text, status);
      await rig.settle();
    }
  });

  test("a 404 with no lifetime ends the stale copy too", async () => {
    const page = await aged(61, versioned("max-age=60, stale-while-revalidate=600"));
    page.script = { status: 404, body: "gone" };
    await visit(rig, page.path);
    assertAll([await rig.fetch(page.path)], "gone", 404);
  });

  test("XFetch fires on a 100 ms origin, and nobody waits for it", async () => {
    const page = await aged(50, versioned("max-age=60", {}, { delay: 100 }), "/xfetch");
    // Each read has a chance of at least 1/e; with a cost rounded to 0 s it would have none.
    const replies = await rig.burst(60, page.path);
    assert.ok(replies.every(({ cache }) => cache.hit && cache.ttl > 0));
    await rig.settle();
    assert.equal(page.calls.length, 2);
  });

  test("with beta and jitter at 0 nothing is refreshed early", async () => {
    const page = await aged(570, versioned("max-age=600", {}, { delay: 100 }));
    assertAll(await rig.burst(60, page.path), "v1");
    await rig.settle();
    assert.equal(page.calls.length, 1);
  });

  test("an expired entry is renewed by a conditional request", async () => {
    const page = await aged(61, versioned("max-age=60", { etag: '"a"' }));
    page.script = { status: 304, headers: { "cache-control": "max-age=60", etag: '"a"' } };
    assertAll(await stampede(rig, page, 8), "v1");
    assert.deepEqual(page.calls.map((call) => call.headers["if-none-match"]), [undefined, '"a"']);
    assert.ok((await rig.fetch(page.path)).cache.ttl > 0);
  });

  for (const status of [429, 500, 502, 503, 504, 520, 524]) {
    test(`a ${status} is an outage: stale is served for five minutes and no longer`, async () => {
      const page = await aged(61, versioned("max-age=60"));
      page.script = { status };
      const reply = await visit(rig, page.path);
      assert.deepEqual([reply.status, reply.text, reply.cache.detail], [200, "v1", "stale-if-error"]);
      await rig.advance(300_000);
      assert.equal((await visit(rig, page.path)).status, status);
    });
  }

  test("the origin's Retry-After is honoured", async () => {
    const page = await aged(61, versioned("max-age=60"));
    page.script = { status: 503, headers: { "retry-after": "120" } };
    await visit(rig, page.path);
    page.script = versioned("max-age=60");
    await rig.advance(60_000);
    assertAll(await rig.burst(8, page.path), "v1");
    await rig.settle();
    assert.equal(page.calls.length, 2);
    await rig.advance(61_000);
    await visit(rig, page.path);
    assertAll([await rig.fetch(page.path)], "v3");
  });

  const forbidStale = [
    "max-age=60, must-revalidate, stale-while-revalidate=600, stale-if-error=600",
    "max-age=60, proxy-revalidate, stale-while-revalidate=600",
    "max-age=60, no-cache",
    "s-maxage=60",
    "max-age=60, stale-while-revalidate=0, stale-if-error=0",
  ];
  for (const directives of forbidStale) {
    test(`"${directives}" is never served stale, whatever the rules say`, async () => {
      const page = await aged(61, versioned(directives, { etag: '"a"' }), "/swr");
      page.script = { status: 503 };
      assert.ok((await visit(rig, page.path)).status >= 500);
    });
  }

  for (const [directives, folder] of [["s-maxage=60, stale-while-revalidate=600"], ["max-age=60", "/swr"]]) {
    test(`"${directives}" is served stale${folder ? " under a rule that allows it" : ""}`, async () => {
      const page = await aged(70, versioned(directives), folder);
      const { text, cache } = await visit(rig, page.path);
      assert.deepEqual([text, cache.detail, cache.ttl < 0], ["v1", "stale-while-revalidate", true]);
    });
  }

  test("a 600-byte URL is cached, and expires at 5 s", async (t) => {
    const page = rig.origin.page(versioned("max-age=5"));
    const path = `${page.path}?q=${"x".repeat(600)}`;
    await rig.freeze(t);
    await visit(rig, path);
    await rig.advance(4999);
    assertAll(await rig.burst(4, path), "v1");
    await rig.advance(1);
    assertAll(await rig.burst(4, path), "v2");
  });
});
