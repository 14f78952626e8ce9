import assert from "node:assert/strict";
import { test } from "node:test";
import { useRig } from "../rig/index.js";
import { versioned } from "../rig/scenes.js";
import { assertHeaders, fresh, visit } from "./common.js";

const rig = await useRig({ settings: { beta: 0 } });
const SITE = `http://${rig.options.host}`;
const counting = versioned("max-age=60");

test("unusual methods keep their name and body, and are never answered from the cache", async () => {
  const page = rig.origin.page(({ method, body }) => fresh(`${method} ${body}`));
  await visit(rig, page.path);
  for (const method of ["PROPFIND", "REPORT", "SEARCH", "MKCOL", "LOCK", "PATCH", "OPTIONS", "DELETE"]) {
    const reply = await rig.fetch(page.path, { method, headers: { "content-length": 4 }, body: "<x/>" });
    assert.deepEqual([reply.text, reply.cache.fwd], [`${method} <x/>`, "method"]);
  }
});

test("a POST with no body keeps Content-Length: 0", async () => {
  const page = rig.origin.page({ status: 204 });
  assert.equal((await rig.fetch(page.path, { method: "POST", headers: { "content-length": 0 } })).status, 204);
  assertHeaders(page.calls[0], { "content-length": "0", "transfer-encoding": undefined });
});

test("a successful write invalidates its URL; a failed one and a safe method do not", async () => {
  for (const [method, status, invalidates] of [
    ["POST", 200, true], ["PUT", 201, true], ["PATCH", 303, true], ["DELETE", 204, true], ["MKCOL", 201, true],
    ["POST", 403, false], ["PUT", 500, false], ["OPTIONS", 200, false], ["PROPFIND", 207, false],
  ]) {
    const page = rig.origin.page((call) => (call.method === "GET" ? fresh(`v${call.n}`) : { status }));
    await visit(rig, page.path);
    await rig.fetch(page.path, { method });
    assert.equal((await visit(rig, page.path)).text, invalidates ? "v3" : "v1", `${method} ${status}`);
  }
});

test("a write invalidates what its Location names on this site, and nothing on another", async () => {
  for (const [site, expected] of [["", "v2"], [SITE, "v2"], [rig.origin.url, "v2"], ["http://other.test", "v1"]]) {
    const page = rig.origin.page(counting);
    const form = rig.origin.page({ status: 303, headers: { location: `${site}${page.path}#comment-1` } });
    await visit(rig, page.path);
    await rig.fetch(form.path, { method: "POST" });
    assert.equal((await visit(rig, page.path)).text, expected, site);
  }
});

test("redirects that name the origin's host lead to the public one, and are not followed", async () => {
  for (const method of ["GET", "POST"]) {
    for (const [location, expected] of [
      [`${rig.origin.url}/next?a=1#top`, `${SITE}/next?a=1#top`],
      ["/next", "/next"],
      ["https://other.test/next", "https://other.test/next"],
    ]) {
      const page = rig.origin.page({ status: 302, ...fresh("", { location }) });
      for (let i = 0; i < 2; i++) {
        const reply = await visit(rig, page.path, {}, { method });
        assert.deepEqual([reply.status, reply.headers.location], [302, expected]);
      }
    }
  }
});

test("cookies stay apart, and those for the origin's host are set on the public one", async () => {
  const other = "b=2; Expires=Wed, 01 Jan 2031 00:00:00 GMT; Domain=example.test";
  const page = rig.origin.page({ headers: { "set-cookie": ["a=1; Domain=127.0.0.1; HttpOnly", other] } });
  for (const method of ["GET", "GET", "POST"]) {
    assertHeaders(await visit(rig, page.path, {}, { method }), { "set-cookie": ["a=1; HttpOnly", other] });
  }
});

test("repeated, empty and non-ASCII headers survive a hit, and hop-by-hop ones do not", async () => {
  const kept = { "x-empty": "", "x-title": Buffer.from("résumé 日本").toString("latin1") };
  const hops = { connection: "x-hop", "x-hop": "1", "proxy-authenticate": "Basic", "keep-alive": "timeout=77" };
  const page = rig.origin.page(fresh(Buffer.from("body"), { link: ["</a>", "</b>"], "transfer-encoding": "chunked", ...kept, ...hops }));
  for (const hit of [undefined, true]) {
    const reply = await visit(rig, page.path);
    assert.equal(reply.cache.hit, hit);
    assertHeaders(reply, { link: "</a>, </b>", ...kept, "x-hop": undefined, "proxy-authenticate": undefined, "keep-alive": undefined });
  }
});

test("the origin gets the client's headers, its own Host and our word on where the request came from", async () => {
  const page = rig.origin.page({});
  const headers = { "x-app": "1", te: "trailers", "x-forwarded-host": "other.test", "cf-connecting-ip": "192.0.2.1" };
  for (const method of ["GET", "POST"]) await visit(rig, page.path, headers, { method });
  for (const call of page.calls) {
    assertHeaders(call, {
      host: new URL(rig.origin.url).host, "x-app": "1", te: undefined,
      "x-forwarded-host": rig.options.host, "x-forwarded-proto": "http", "x-forwarded-for": "192.0.2.1",
    });
  }
});

test("a header that would redirect the origin's framework never reaches a shared entry", async () => {
  const page = rig.origin.page(({ headers }) => fresh(headers["x-original-url"] ?? "home"));
  await visit(rig, page.path, { "x-original-url": "/other" });
  assert.equal((await visit(rig, page.path)).text, "home");
});

test("Cache-Status keeps the members of caches nearer the origin", async () => {
  const page = rig.origin.page(fresh("", { "cache-status": "inner; hit" }));
  assert.match((await visit(rig, page.path)).headers["cache-status"], /^inner; hit, herdgate; fwd=uri-miss; fwd-status=200; stored; ttl=\d+$/);
  assert.match((await visit(rig, page.path)).headers["cache-status"], /^inner; hit, herdgate; hit; ttl=\d+; detail=memory$/);
});

test("a status that the runtime cannot send is a 502", async () => {
  const page = rig.origin.page({ status: 999 });
  for (const method of ["GET", "POST"]) assert.equal((await visit(rig, page.path, {}, { method })).status, 502, method);
});

test("a GET with a body is answered", async () => {
  const page = rig.origin.page({ body: "ok" });
  for (let i = 0; i < 2; i++) assert.equal((await visit(rig, page.path, { "content-length": 2 }, { body: "{}" })).text, "ok");
});

test("every spelling of a URL is one entry, which a purge of the plain spelling removes", async () => {
  const page = rig.origin.page(counting);
  const spellings = [[`/x/..${page.path}`, {}], [`/x/%2e%2E${page.path}`, {}], [page.path, { host: "WWW.Example.test:80" }], [page.path, {}]];
  for (const expected of ["v1", "v2"]) {
    for (const [path, headers] of spellings) assert.equal((await visit(rig, path, headers)).text, expected, path);
    await visit(rig, page.path, rig.admin, { method: "PURGE" });
  }
});

test("with a path in ORIGIN, requests stay under it, and redirects and cookies lose it", async (t) => {
  const site = await useRig({}, t);
  await site.redeploy({ vars: { ORIGIN: `${site.origin.url}/app/` } });
  site.origin.on("/*", { status: 302, headers: { location: "/app/next", "set-cookie": "a=1; Path=/app" } });
  for (const method of ["GET", "POST"]) {
    for (const path of ["/page", "/../page", "/%2e%2e/page", "/..\\page"]) {
      assertHeaders(await visit(site, path, {}, { method }), { location: "/next", "set-cookie": ["a=1; Path=/"] });
      assert.equal(site.origin.calls.at(-1).url, "/app/page", path);
    }
  }
});
