import assert from "node:assert/strict";
import { test } from "node:test";
import { gunzipSync, inflateSync } from "node:zlib";
import { barrier, until, useRig } from "../rig/index.js";
import { assertAll, hold, stampede, versioned, visit } from "../rig/scenes.js";
import { built } from "./fixtures.js";

const bundle = await built("tests/library/hono");
const rig = await useRig({ bundle, isolates: 2, settings: { beta: 0, ignore_query: ["utm"], rules: { path: "/search", cache_post: true } } });

const page = (script, folder = "/pages") => rig.origin.page(script, folder);
const as = (visitor, headers) => ({ headers: { "x-visitor": visitor, ...headers } });
const personal = ({ headers }) => [headers["x-before"], headers["x-after"], headers["set-cookie"]];
const own = (visitor) => [visitor, visitor, [`visitor=${visitor}; Path=/`]];
const seen = (reply) => JSON.parse(reply.headers["x-seen"]);
const STALE = "max-age=60, stale-while-revalidate=600";

test("a crowd runs the route once, and each gets its own outer headers", async () => {
  const route = page(versioned("max-age=60"));
  const replies = await stampede(rig, route, 20, (i) => as(`visitor-${i}`));
  assertAll(replies, "v1");
  assert.equal(route.calls.length, 1);
  replies.forEach((reply, i) => assert.deepEqual(personal(reply), own(`visitor-${i}`)));

  await rig.settle();
  const hit = await rig.fetch(route.path);
  assert.deepEqual([hit.cache.hit, hit.headers["x-inner"]], [true, "ran"]);
  assert.deepEqual(personal(hit), [undefined, undefined, undefined]);
});

test("outer middleware guards hits", async () => {
  const route = page(versioned("max-age=60"));
  await visit(rig, route.path);
  assert.equal((await rig.fetch(route.path, as("banned"))).status, 401);
});

test("the route gets the request as keyed, and outer middleware keeps the client's", async () => {
  const route = page(versioned("max-age=60"));
  const reply = await visit(rig, `${route.path}?utm=1`);
  const url = `http://${rig.options.host}${route.path}`;
  assert.deepEqual([route.calls[0].headers["x-url"], route.calls[0].headers["x-id"]], [url, route.path.split("/")[2]]);
  assert.deepEqual(seen(reply), { url: `${url}?utm=1`, rendered: "v1" });
});

test("a private page and a redirect are made from all that the visitor sent", async () => {
  const follow = async (path, init) => {
    const reply = await visit(rig, path, init);
    assert.equal(reply.headers["set-cookie"], undefined);
    return reply.status === 307 ? visit(rig, reply.headers.location.replace(`http://${rig.options.host}`, ""), init) : reply;
  };
  for (const [path, headers] of [["/account/1", {}], ["/account/2", { range: "bytes=0-" }]]) {
    assert.equal((await follow(`${path}?utm=mail`, { headers: { ...headers, cookie: "_ga=1" } })).text, "1 mail");
  }
  for (const seconds of [0, 60]) assert.equal((await follow(`/old/${seconds}?utm=mail`)).headers.location, "/new?utm=mail");
});

test("a path with dot segments cannot put one route's answer under another's key", async () => {
  const route = page(versioned("max-age=60"));
  for (const dots of ["..", "%2E%2e"]) await visit(rig, `/files/${dots}${route.path}`);
  assert.equal((await visit(rig, route.path)).text, "v1");
});

test("a refresh runs after the response has gone", async () => {
  const route = page(versioned(STALE));
  await visit(rig, route.path);
  await rig.advance(61_000);
  const gate = hold(route);
  assert.equal((await rig.fetch(route.path, as("ann"))).text, "v1");
  gate.open();
  await rig.settle();
  const next = await rig.fetch(route.path);
  assert.deepEqual([next.text, ...personal(next)], ["v2", undefined, undefined, undefined]);
});

test("a refresh, failed or not, does not touch a response that outer middleware still holds", async () => {
  for (const status of [200, 500]) {
    const route = page(versioned(STALE));
    await visit(rig, route.path);
    await rig.advance(61_000);
    route.script = versioned(STALE, {}, { status });
    const gate = barrier();
    const wait = page(async () => (await gate.wait(), {}));
    await rig.resetCounts();
    const reply = rig.fetch(route.path, as("ann", { "x-wait": wait.path }));
    await until(async () => (await rig.counts()).byPath["/publish"]);
    gate.open();
    assert.deepEqual([(await reply).status, (await reply).text, seen(await reply).error], [200, "v1", undefined]);
    assert.deepEqual(personal(await reply), own("ann"));
    await rig.settle();
  }
});

test("a refresh that a signed-in visitor sets off is judged as theirs", async () => {
  const route = page(({ headers: { "x-user": user }, n }) => ({
    headers: { "cache-control": user ? "private" : STALE },
    body: user || `v${n}`,
  }));
  await visit(rig, route.path);
  await rig.advance(61_000);
  await visit(rig, route.path, { headers: { cookie: "user=ann" } });
  const { text, cache } = await visit(rig, route.path);
  assert.deepEqual([text, cache.detail], ["v1", "stale-while-revalidate"]);
});

test("a Vary from outer middleware selects the variant", async () => {
  const route = page(versioned("max-age=60", { vary: "X-Theme" }));
  const speak = (language) => visit(rig, route.path, { headers: { "x-language": language } });
  const replies = [await speak("en"), await speak("fr"), await speak("en")];
  assert.deepEqual(replies.map(({ text }) => text), ["v1", "v2", "v1"]);
  assert.equal(replies[2].headers.vary, "X-Theme, X-Language");
});

test("a route's cookie joins the outer one, and its response is not shared", async () => {
  const route = page(versioned("max-age=60", { "x-login": "1" }));
  const reply = await visit(rig, route.path, as("ann"));
  assert.deepEqual(reply.headers["set-cookie"], ["session=inner; Path=/", "visitor=ann; Path=/"]);
  assert.equal((await visit(rig, route.path)).text, "v2");
});

test("errors go to onError, and unknown paths to notFound", async () => {
  const failed = await visit(rig, page({ status: 500, body: "boom" }).path, as("ann"));
  assert.deepEqual([failed.status, failed.text, seen(failed).error], [500, "onError: boom", "boom"]);
  assert.deepEqual(personal(failed), own("ann"));
  assertAll([await visit(rig, page({ status: 403, body: "no" }).path)], "no", 403);
  assertAll([await visit(rig, "/nothing")], "no such page", 404);
});

test("a stale page stands in for a route that throws", async () => {
  const route = page(versioned("max-age=60"));
  await visit(rig, route.path);
  route.script = { status: 500, body: "boom" };
  await rig.advance(61_000);
  assertAll([await visit(rig, route.path)], "v1");
});

test("broken routes do not shut out those that work", async () => {
  const broken = page({ status: 500, body: "boom" });
  const paths = Array.from({ length: 30 }, (_, i) => rig.origin.on(`/broken/${i}/`, broken.script).path);
  for (const path of paths) assertAll([await rig.fetch(path)], "onError: boom", 500);
  assertAll([await visit(rig, page(versioned("max-age=60")).path)], "v1");
});

test("a write reaches its route, even after its body was read, and invalidates the page", async () => {
  const route = page(versioned("max-age=60"));
  await visit(rig, route.path);
  for (const [i, headers] of [{}, { "x-read-body": "1" }].entries()) {
    assertAll([await visit(rig, route.path, { method: "POST", body: "it", headers })], "saved it");
    assert.equal((await visit(rig, route.path)).text, `v${i + 2}`);
  }
});

test("a read by POST is keyed by its body, and passes through if outer middleware has taken that", async () => {
  for (const [headers, isHit] of [[{ "x-read-body": "1" }, undefined], [{}, true]]) {
    for (const [body, hit] of [["a"], ["b"], ["a", isHit]]) {
      const { text, cache } = await visit(rig, "/search", { method: "POST", body, headers });
      assert.deepEqual([text, cache.hit], [`found ${body}`, hit]);
    }
  }
});

test("HEAD and ranges work on pages that are stored and on those that are not", async () => {
  const [stored, unstored] = [page({ headers: { "cache-control": "max-age=60" }, body: "abcd" }), page({ body: "abcd" })];
  assertAll([await visit(rig, stored.path, { method: "HEAD" })], "");
  const range = { headers: { range: "bytes=1-2" } };
  assertAll([await visit(rig, stored.path, range)], "bc", 206);
  assertAll([await visit(rig, unstored.path, range)], "abcd");
  assert.deepEqual([stored.calls.length, unstored.calls.length], [1, 1]);
});

test("a condition that a fill leaves out runs the route of an unstored page once", async () => {
  for (const headers of [{ "if-match": "*" }, { "if-unmodified-since": "Fri, 01 Jan 2100 00:00:00 GMT" }]) {
    const route = page(versioned("private"));
    assertAll([await visit(rig, route.path, { headers })], "v1");
    assert.equal(route.calls.length, 1);
  }
});

test("a range that is not asked for again leaves no copy of the body to hold the route's stream open", async () => {
  const cancelled = page({}, "/endless");
  const reply = await rig.fetch(cancelled.path, { headers: { range: "bytes=1-2", "x-discard": "1" } });
  assert.equal(reply.text, "discarded a 403");
  await cancelled.called();
});

for (const [coding, cacheControl] of [["gzip", "max-age=60"], ["gzip", "private"], ["deflate", "private"]]) {
  test(`a ${cacheControl} page that the app compresses with ${coding} decodes as labelled`, async () => {
    const body = "text ".repeat(1000);
    const route = page({ headers: { "cache-control": cacheControl }, body }, `/${coding}`);
    const decoders = { gzip: gunzipSync, deflate: inflateSync };
    const labels = [];
    for (const accepted of [coding, coding, "identity"]) {
      const reply = await visit(rig, route.path, as("ann", { "accept-encoding": accepted }));
      const label = reply.headers["content-encoding"];
      assert.ok(String(label ? decoders[label](reply.body) : reply.body) === body, `${accepted} gave ${label}`);
      labels.push(label);
    }
    assert.deepEqual(labels.slice(1), [coding, undefined]);
  });
}

test("it can be combined, and applied twice", async () => {
  for (const [folder, second] of [["/uncached", "v2"], ["/twice", "v1"]]) {
    const route = page(versioned("max-age=60"), folder);
    assert.equal((await visit(rig, route.path, as("ann"))).text, "v1");
    const reply = await visit(rig, route.path);
    assert.deepEqual([reply.text, reply.headers["x-before"]], [second, undefined]);
  }
});

test("the admin routes purge, and say what middleware cannot do", async () => {
  const route = page(versioned("max-age=60"));
  await visit(rig, route.path);
  const admin = { method: "POST", headers: rig.admin, body: JSON.stringify({ files: [route.path] }) };
  for (const path of ["/_herdgate/warm", "//_herdgate/warm", "/_Herdgate//WARM/"]) {
    assert.equal((await visit(rig, path, admin)).status, 501, path);
  }
  assert.equal((await visit(rig, `/_herdgate/inspect?url=${route.path}`, { headers: rig.admin })).status, 200);
  assert.equal((await visit(rig, "/_herdgate/purge", admin)).status, 200);
  assert.equal((await visit(rig, route.path)).text, "v2");
});

test("with no ctx, a page is still cached", async () => {
  const route = page(versioned("max-age=60"));
  for (const _ of [1, 2]) assert.equal((await rig.fetch(route.path, { headers: { "x-no-ctx": "1" } })).text, "v1");
});
