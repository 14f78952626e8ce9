// The defaults that concern privacy and staleness are in the files named for those promises, and each key of a rule
// is in ../http/rules.test.js.

import assert from "node:assert/strict";
import { test } from "node:test";
import { bodies, versioned, visit, withAndWithoutShield } from "../rig/scenes.js";

const settings = {
  rules: [
    { path: "/ttl/*", ttl: "5m" },
    { path: "/negative/*", negative_ttl: "1m" },
    { path: "/bypass/*", bypass: true },
    { path: "/sometimes/*", bypass_cookies: ["wordpress_logged_in_*"], bypass_query: ["preview"] },
  ],
};
const TWICE = [{}, {}];

withAndWithoutShield({ settings, patient: true }, (rig) => {
  test("an answer with no lifetime is not cached, however long ago it was modified", async () => {
    const page = rig.origin.page(versioned(undefined, { "last-modified": "Mon, 01 Jan 2001 00:00:00 GMT" }));
    assert.equal((await visit(rig, page.path)).cache.detail, "no-lifetime");
    assert.equal((await visit(rig, page.path)).text, "v2");
  });

  test("a rule's ttl covers 200, 203, 301 and 308; negative_ttl covers 404 and 410", async () => {
    const statuses = [200, 201, 203, 300, 301, 302, 307, 308, 400, 403, 404, 410];
    const cachedUnder = async (folder) => {
      const cached = [];
      for (const status of statuses) {
        const page = rig.origin.page(versioned(undefined, { location: "/elsewhere" }, { status }), folder);
        await rig.fetch(page.path);
        if ((await rig.fetch(page.path)).text === "v1") cached.push(status);
      }
      return cached;
    };
    assert.deepEqual([await cachedUnder("/ttl"), await cachedUnder("/negative")], [[200, 203, 301, 308], [404, 410]]);
  });

  test("the origin's own lifetime wins over a rule's ttl", async () => {
    const page = rig.origin.page(versioned("max-age=10"), "/ttl");
    await visit(rig, page.path);
    await rig.advance(11_000);
    assert.equal((await rig.fetch(page.path)).text, "v2");
  });

  test("dot segments cannot bring a page under another path's rule", async () => {
    const page = rig.origin.page(versioned());
    assert.deepEqual(await bodies(rig, `/ttl/%2e%2e${page.path}`, TWICE), ["v1", "v2"]);
  });

  test("the key holds the host, path and query", async () => {
    const page = rig.origin.page(versioned("max-age=60"));
    const requests = [[""], ["a"], ["A"], ["?a"], ["", { headers: { host: "other.example.test" } }]];
    for (let round = 0; round < 2; round++) {
      for (const [i, [suffix, init]] of requests.entries()) {
        assert.equal((await rig.fetch(page.path + suffix, init)).text, `v${i + 1}`);
      }
    }
  });

  test("a client's forwarding headers never reach the origin", async () => {
    const names = ["for", "host", "proto", "port", "prefix", "scheme"].map((name) => `x-forwarded-${name}`);
    const headers = Object.fromEntries([...names, "forwarded"].map((name) => [name, "forged"]));
    const page = rig.origin.page(versioned("max-age=60"));
    const bypassed = rig.origin.page(versioned(), "/bypass");
    await rig.fetch(page.path, { headers });
    await rig.fetch(page.path, { method: "POST", headers });
    await rig.fetch(bypassed.path, { headers });
    for (const call of [...page.calls, ...bypassed.calls]) {
      assert.doesNotMatch(JSON.stringify(call.headers), /forged/);
      assert.equal(call.headers["x-forwarded-host"], rig.options.host);
    }
  });

  test("redirects are passed on, not followed", async () => {
    const target = rig.origin.page({ body: "target" });
    const page = rig.origin.page({ status: 302, headers: { location: target.path } });
    for (const method of ["GET", "POST"]) {
      const { status, headers } = await rig.fetch(page.path, { method });
      assert.deepEqual([status, headers.location, target.calls.length], [302, target.path, 0]);
    }
  });

  test("a fill is a plain GET with none of the client's validators or ranges", async () => {
    const page = rig.origin.page(versioned("max-age=60"));
    const date = "Mon, 01 Jan 2001 00:00:00 GMT";
    const headers = { "if-none-match": '"x"', "if-modified-since": date, range: "bytes=0-0", "if-range": '"x"' };
    await visit(rig, page.path, { method: "HEAD", headers });
    assert.equal(page.calls[0].method, "GET");
    assert.deepEqual(Object.keys(headers).filter((name) => name in page.calls[0].headers), []);
    assert.equal((await rig.fetch(page.path)).text, "v1");
  });

  test("a client's own cache directives neither force nor forbid a fetch", async () => {
    const page = rig.origin.page(versioned("max-age=60"));
    const controls = ["only-if-cached", "no-cache", "no-store", "max-age=0"].map((value) => ({ "cache-control": value }));
    const seen = await bodies(rig, page.path, [...controls, { pragma: "no-cache" }].map((headers) => ({ headers })));
    assert.deepEqual(seen, ["v1", "v1", "v1", "v1", "v1"]);
  });

  for (const method of ["POST", "PUT", "PATCH", "DELETE"]) {
    test(`a ${method} invalidates its URL when it succeeds, and only then`, async () => {
      let version = 1;
      const page = rig.origin.page((call) => {
        if (call.method === "GET") return { headers: { "cache-control": "max-age=600" }, body: `v${version}` };
        version += 1;
        return { status: Number(call.headers["x-status"]) };
      });
      const write = (status) => ({ method, headers: { "x-status": status } });
      const seen = await bodies(rig, page.path, [{}, write(403), {}, write(204), {}]);
      assert.deepEqual(seen, ["v1", "", "v1", "", "v3"]);
      await rig.advance(5001);
      for (const reply of await rig.burst(4, page.path)) assert.equal(reply.text, "v3");
    });
  }

  for (const method of ["POST", "PUT", "OPTIONS", "PROPFIND"]) {
    test(`a ${method} passes through untouched and is never cached`, async () => {
      const page = rig.origin.page(versioned("max-age=60", { "set-cookie": ["a=1", "b=2"] }, { status: 207 }));
      const init = { method, headers: { "x-note": "kept", "content-length": 4 }, body: "sent" };
      await rig.fetch(page.path, init);
      const { status, text, headers, cache } = await rig.fetch(`${page.path}?q=1`, init);
      assert.deepEqual([status, text, headers["set-cookie"], cache.fwd], [207, "v2", ["a=1", "b=2"], "method"]);
      const call = page.calls[1];
      assert.deepEqual([call.method, call.url, call.headers["x-note"], `${call.body}`], [method, `${page.path}?q=1`, "kept", "sent"]);
    });
  }

  test("a bypass neither reads nor writes the cache, and says why", async () => {
    const always = rig.origin.page(versioned("max-age=60"), "/bypass");
    const page = rig.origin.page(versioned("max-age=60"), "/sometimes");
    await visit(rig, page.path);
    const bypasses = {
      rule: [always.path],
      cookie: [page.path, { headers: { cookie: "a=1; wordpress_logged_in_x=1" } }],
      query: [`${page.path}?preview=1`],
    };
    for (const [detail, [path, init]] of Object.entries(bypasses)) {
      const [first, second] = [await visit(rig, path, init), await visit(rig, path, init)];
      assert.deepEqual([second.cache.fwd, second.cache.detail], ["bypass", detail]);
      assert.notEqual(first.text, second.text);
    }
    assert.equal((await rig.fetch(page.path)).text, "v1");
  });

  test("odd requests and odd answers are answered, and the isolate lives on", async () => {
    const answers = [
      ...[204, 205, 304, 599].map((status) => ({ status, headers: { "cache-control": "max-age=60" } })),
      ...["max-age=99999999999999999999999", "max-age=-1", 'max-age="', ",,=;", "max-age=\xe9"].map((value) => ({
        headers: { "cache-control": value, age: value, expires: value, date: value, vary: value, etag: value },
      })),
    ];
    const odd = { headers: { cookie: "=;;\xff=", range: "bytes=9-1,-", "if-none-match": '"', "accept-encoding": ";q=" } };
    for (const answer of answers) {
      const page = rig.origin.page(answer);
      for (const [suffix, init] of [[""], [""], ["", odd], ["%", odd], ["%ff%00//../x?&&=%"], [`?${"a=b&".repeat(3000)}`]]) {
        const reply = await rig.fetch(page.path + suffix, init);
        assert.ok(reply.complete && reply.headers["cache-status"], `${JSON.stringify(answer)} ${suffix}: ${reply.status}`);
      }
    }
  });
});
