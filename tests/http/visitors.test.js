// Who gets whose answer, with default settings and the requests that browsers and API clients really make.

import assert from "node:assert/strict";
import { test } from "node:test";
import { barrier, useRig } from "../rig/index.js";
import { versioned } from "../rig/scenes.js";
import { TEXT, assertHeaders, encode, fresh, herd, visit } from "./common.js";

const rig = await useRig({ isolates: 2, settings: { beta: 0, rules: [{ path: "/custom/*", credential_headers: "X-Who" }] } });

/** A page that greets whoever these request headers name. */
const greeting = (names, headers, { status, folder } = {}) =>
  rig.origin.page((call) => ({ status, ...fresh(names.flatMap((name) => call.headers[name] ?? []).join("+") || "guest", headers) }), folder);

async function texts(page, ...requests) {
  const all = [];
  for (const headers of requests) all.push((await visit(rig, page.path, headers)).text);
  return all.join(" ");
}

test("what was fetched with a session cookie is its client's alone", async () => {
  for (const control of ["max-age=60", "max-age=60, must-revalidate"]) {
    const page = greeting(["cookie"], { "cache-control": control });
    assert.equal(await texts(page, { cookie: "sid=ann" }, {}), "sid=ann guest", control);
    assert.notEqual(await texts(page, { cookie: "sid=bob" }), "sid=ann");
  }
  const [page, gate] = [greeting(["cookie"]), barrier()];
  const { script } = page;
  page.script = (call) => gate.wait().then(() => script(call));
  const replies = await herd(rig, page, gate, { headers: { cookie: "sid=ann" } }, [{}, {}, {}, {}]);
  assert.deepEqual(replies.map((reply) => reply.text), ["sid=ann", "guest", "guest", "guest", "guest"]);
});

test("a guest's page with only max-age is not given to a member, and a guest's stylesheet is", async () => {
  const visitors = [{}, { cookie: "sid=bob" }, { cookie: "_ga=1" }];
  const [page, style] = ["Text/HTML; charset=utf-8", "text/css"].map((type) => greeting(["cookie"], { "content-type": type }));
  assert.deepEqual([await texts(page, ...visitors), page.calls.length], ["guest sid=bob guest", 2]);
  assert.deepEqual([await texts(style, ...visitors), style.calls.length], ["guest guest guest", 1]);
  const varying = greeting(["cookie"], { "content-type": "text/html", vary: "Cookie" });
  assert.deepEqual([await texts(varying, ...visitors, ...visitors), varying.calls.length], ["guest sid=bob guest guest sid=bob guest", 2]);
});

test("a credential is known by the shape of its name, and credential_headers adds one", async () => {
  for (const name of ["x-auth-token", "apikey", "x_session_id", "cf-access-client-secret", "x-api-key", "x-who"]) {
    const page = greeting([name], {}, { folder: "/custom" });
    assert.equal(await texts(page, { [name]: "ann" }, {}, { [name]: "bob" }), "ann guest bob", name);
  }
});

test("the headers that browsers, players and Cloudflare send are no credentials", async () => {
  const names = ["sec-websocket-key", "sec-fetch-user", "x-playback-session-id", "cf-ray", "x-requested-with", "priority"];
  const sent = Object.fromEntries(names.map((name) => [name, "1"]));
  assert.equal(await texts(rig.origin.page(versioned("max-age=60")), sent, sent, {}), "v1 v1 v1");
});

test("public, s-maxage and a targeted field each open a personal fetch to everyone", async () => {
  for (const headers of [{ "cache-control": "public, max-age=60" }, { "cache-control": "s-maxage=60" }, { "cdn-cache-control": "max-age=60" }]) {
    const page = rig.origin.page(versioned("max-age=60", headers));
    assert.equal(await texts(page, { cookie: "sid=ann", "x-auth-token": "ann" }, {}, { authorization: "bob" }), "v1 v1 v1");
  }
});

test("Vary keeps a copy for each visitor only if it names all that says who they are", async () => {
  const [ann, bob] = [{ "x-auth-token": "ann" }, { "x-auth-token": "bob" }];
  const byToken = greeting(["x-auth-token"], { vary: "X-Auth-Token" });
  assert.equal(await texts(byToken, ann, bob, {}, ann, bob), "ann bob guest ann bob");
  assert.equal(byToken.calls.length, 3);

  const theme = { cookie: "theme=dark" };
  const byCookie = greeting(["x-auth-token"], { vary: "Cookie" });
  assert.equal(await texts(byCookie, { ...theme, ...ann }, theme, { ...theme, ...bob }), "ann guest bob");

  const site = { "x-api-key": "site" };
  const byKey = greeting(["x-api-key", "x-auth-token", "cookie"], { vary: "X-API-Key" });
  assert.equal(await texts(byKey, { ...site, cookie: "sid=ann" }, site, { ...site, ...bob }), "site+sid=ann site site+bob");
});

test("a guest's redirect to the sign-in page, or 404, is not given to a member unless it is public", async () => {
  for (const status of [302, 403, 404]) {
    assert.equal(await texts(greeting(["cookie"], { location: "/login" }, { status }), {}, { cookie: "sid=ann" }, {}), "guest sid=ann guest");
  }
  const open = greeting(["cookie"], { "cache-control": "public, max-age=60" }, { status: 404 });
  assert.equal(await texts(open, {}, { cookie: "sid=ann" }), "guest guest");
});

test("each Origin gets its own Access-Control-Allow-Origin, though the origin sends no Vary", async () => {
  const page = rig.origin.page(({ headers: { origin } }) => fresh("data", origin && { "access-control-allow-origin": origin }));
  for (const isolate of [0, 1]) {
    for (const origin of [undefined, "https://a.test", "https://b.test"]) {
      assertHeaders(await rig.at(isolate).fetch(page.path, { headers: origin && { origin } }), { "access-control-allow-origin": origin });
      await rig.settle();
    }
  }
  assert.equal(page.calls.length, 3);
  await visit(rig, page.path, {}, { method: "POST" });
  assert.equal((await visit(rig, page.path, { origin: "https://a.test" })).cache.stored, true, "a write drops every Origin's copy");
});

test("a consent banner's cookie and a click id cost no fetch, and utm_source stays in the key", async () => {
  const page = rig.origin.page(versioned("max-age=60"));
  const cookie = "OptanonConsent=isGpcEnabled=0&groups=C1:1,C2:1; CookieConsent={stamp:'x',necessary:true}; __stripe_mid=1; intercom-id-a=1";
  const seen = [];
  for (const query of ["?fbclid=1", "?gclid=2", "", "?utm_source=a&msclkid=3"]) seen.push((await visit(rig, page.path + query, { cookie })).text);
  assert.deepEqual(seen, ["v1", "v1", "v1", "v2"]);
  assert.deepEqual(page.calls.map((call) => [call.url.slice(page.path.length), call.headers.cookie]), [["", undefined], ["?utm_source=a", undefined]]);
});

test("a write invalidates the page that a relative Location names", async () => {
  for (const [location, name] of [["../list", "list"], ["./../a/%2e%2e/my list?a=1#top", "my%20list?a=1"]]) {
    const page = rig.origin.page((call) => (call.method === "POST" ? { status: 303, headers: { location } } : fresh(`v${call.n}`)));
    await visit(rig, page.path + name);
    await visit(rig, `${page.path}items/new`, {}, { method: "POST" });
    assert.equal((await visit(rig, page.path + name)).text, "v3", location);
  }
});

test("a range is of the plain body when Accept-Encoding may be the edge's and not the client's", async () => {
  const page = rig.origin.page(fresh(encode.gzip(TEXT), { "content-encoding": "gzip" }));
  assertHeaders(await visit(rig, page.path, { "accept-encoding": "br, gzip" }), { "content-encoding": "gzip" });
  const reply = await visit(rig, page.path, { range: "bytes=4-8", "accept-encoding": "br, gzip" });
  assert.deepEqual([reply.status, reply.headers["content-encoding"], reply.text], [206, undefined, "quick"]);
});

// Last, because it leaves the origin in trouble.
test("a copy that is held for revalidation stands in when the origin fails, unless the origin forbids that", async () => {
  const pages = ["max-age=0", "no-cache"].map((control) => rig.origin.page(versioned(control, { etag: '"a"' })));
  for (const page of pages) await visit(rig, page.path);
  await rig.advance(60_000);
  rig.origin.dead = true;
  const [held, forbidden] = [await visit(rig, pages[0].path), await visit(rig, pages[1].path)];
  assert.deepEqual([held.text, held.cache.detail, forbidden.status], ["v1", "stale-if-error", 502]);
});
