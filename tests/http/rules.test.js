// One test for each key of a rule. A rule here covers the folder that is named after its key.

import assert from "node:assert/strict";
import { test } from "node:test";
import { useRig } from "../rig/index.js";
import { versioned } from "../rig/scenes.js";
import { assertHeaders, fresh, visit } from "./common.js";

const KEYS = {
  ttl: "1m",
  negative_ttl: "1m",
  force_ttl: "1m",
  max_ttl: "10s",
  only_cookies: ["sid"],
  key_cookies: ["currency", "lang"],
  drop_set_cookies: ["sid"],
  only_query: ["page"],
  ignore_vary: ["User-Agent", "Origin"],
  stale_while_revalidate: "1m",
  stale_if_error: "10s",
  bypass: true,
  bypass_cookies: ["session_*"],
  bypass_query: "preview",
  ignore_query: ["utm_*", "fbclid"],
  ignore_cookies: ["...", "theme"],
  credential_headers: ["X-Token"],
  key_headers: ["X-Country", "Authorization", "X-Forwarded-For"],
  replicas: 2,
  beta: 100,
};
const rules = [
  { path: ["/bypass/but/*", "*.css"] },
  { host: "*.static.test", ttl: "1m" },
  { path: "/jitter/*", jitter: 1, beta: 0.001 },
  ...Object.entries(KEYS).map(([key, value]) => ({ path: `/${key}/*`, [key]: value })),
];
const rig = await useRig({ isolates: 2, settings: { beta: 0, jitter: 0, rules } });

const silent = versioned();
const counting = versioned("max-age=60");
const under = (key, script = counting) => rig.origin.page(script, `/${key}`);
/** The bodies that a series of requests gets. Each is a query string or headers. */
async function bodies(page, ...requests) {
  const texts = [];
  for (const it of requests) texts.push((await (typeof it === "string" ? visit(rig, page.path + it) : visit(rig, page.path, it))).text);
  return texts.join(" ");
}

test("path: the first rule that matches wins, however the path is spelled", async () => {
  assert.equal(await bodies(under("bypass/but"), "", ""), "v1 v1");
  assert.equal(await bodies(under("bypass"), "a.css", "a.css"), "v1 v1");
  assert.equal(await bodies(under("%62ypass"), "", ""), "v1 v2");
  const page = under("bypass");
  for (const expected of ["v1", "v2"]) assert.equal((await visit(rig, `/ttl/..${page.path}`)).text, expected);
});

test("host: a rule covers only its hosts, and each host has its own entries", async () => {
  const [a, b] = [{ host: "a.static.test" }, { host: "B.Static.test:8080" }];
  assert.equal(await bodies(under("host", silent), a, a, b, b, {}, {}), "v1 v1 v2 v2 v3 v4");
});

test("ttl gives a lifetime to a page that states none, for anonymous visitors alone", async () => {
  const page = under("ttl", silent);
  assert.equal(await bodies(page, {}, {}, { cookie: "id=1" }, { cookie: "_ga=1" }), "v1 v1 v2 v1");
  await rig.advance(61_000);
  assert.equal(await bodies(page, {}), "v3");
  assert.equal(await bodies(under("ttl", (call) => ({ ...silent(call), status: 404 })), {}, {}), "v1 v2");
});

test("negative_ttl covers 404 and 410 only", async () => {
  for (const [status, expected] of [[404, "v1 v1"], [410, "v1 v1"], [403, "v1 v2"], [200, "v1 v2"]]) {
    assert.equal(await bodies(under("negative_ttl", (call) => ({ ...silent(call), status })), {}, {}), expected);
  }
});

test("stale_while_revalidate applies unless the origin forbids stale", async () => {
  for (const [control, expected] of [
    ["max-age=60", "v1 v2"],
    ["s-maxage=60, stale-while-revalidate", "v1 v2"],
    ["s-maxage=60", "v2 v2"],
    ["max-age=60, must-revalidate", "v2 v2"],
    ["max-age=60, stale-while-revalidate=1", "v2 v2"],
  ]) {
    const page = under("stale_while_revalidate", versioned(control));
    await visit(rig, page.path);
    await rig.advance(70_000);
    assert.equal(await bodies(page, {}, {}), expected, control);
  }
});

test("stale_if_error ends when the rule says", async (t) => {
  await rig.freeze(t);
  const page = under("stale_if_error", (call) => (call.n === 1 ? fresh("old") : { status: 503 }));
  await visit(rig, page.path);
  await rig.advance(69_000);
  assert.equal(await bodies(page, {}), "old");
  await rig.advance(2000);
  assert.equal((await visit(rig, page.path)).status, 503);
});

test("bypass sends every request on as it came", async () => {
  const page = under("bypass");
  const headers = { cookie: "_ga=1", range: "bytes=0-1", "cache-control": "no-cache" };
  assert.equal(await bodies(page, {}, headers), "v1 v2");
  assertHeaders(page.calls[1], headers);
  assert.deepEqual((await visit(rig, page.path)).cache, { fwd: "bypass", detail: "rule" });
});

test("bypass_cookies neither reads nor writes the entry", async () => {
  const signedIn = { cookie: "a=1; session_x=2" };
  assert.equal(await bodies(under("bypass_cookies"), signedIn, {}, signedIn, { cookie: "a=session_x" }), "v1 v2 v3 v2");
});

test("bypass_query matches a parameter's name, with any value or spelling", async () => {
  const queries = ["?a=1&preview", "?a=1&preview", "?%70review=1", "?%70review=1", "?a=preview", "?a=preview"];
  assert.equal(await bodies(under("bypass_query"), ...queries), "v1 v2 v3 v4 v5 v5");
});

test("ignore_query drops parameters from the key and the fill; order and empty values stay", async () => {
  const page = under("ignore_query");
  const queries = ["?a=1&utm_source=x", "?a=1", "?x=1&x=2", "?x=2&x=1", "?q=", "?fbclid=1", ""];
  assert.equal(await bodies(page, ...queries), "v1 v1 v2 v3 v4 v5 v5");
  assert.deepEqual(page.calls.map(({ url }) => url.slice(page.path.length)), ["?a=1", "?x=1&x=2", "?x=2&x=1", "?q=", ""]);
});

test("ignore_cookies keeps a cookie out of the fill and the shared copy, and never replaces one that it left out", async () => {
  for (const [cookie, given, sent] of [["id=1", ["theme=light"], "id=1"], ["theme=dark; _ga=1", undefined, undefined]]) {
    const page = under("ignore_cookies", fresh("page", { "cache-control": "public, max-age=60", "set-cookie": "theme=light" }));
    assertHeaders(await visit(rig, page.path, { cookie }), { "set-cookie": given });
    assertHeaders(await visit(rig, page.path), { "set-cookie": undefined });
    assert.deepEqual(page.calls.map((call) => call.headers.cookie), [sent]);
  }
});

test("a member's first request carries their ignored cookies, and the shared copy comes from one that does not", async () => {
  const page = under("ignore_cookies", (call) => fresh(call.headers.cookie, { "cache-control": "public, max-age=60" }));
  const member = { cookie: "theme=dark; id=1" };
  assert.equal(await bodies(page, member, member, member, {}), "theme=dark; id=1 id=1 id=1 id=1");
  await rig.advance(61_000);
  assert.deepEqual([await bodies(page, member), page.calls.length], ["id=1", 3]);
});

test("force_ttl shares what the origin forbids, among anonymous visitors alone", async () => {
  for (const control of ["private", "no-store", "no-cache", "public, max-age=0", "max-age=600"]) {
    const page = under("force_ttl", versioned(control));
    assert.equal(await bodies(page, { cookie: "sid=ann" }, {}, { cookie: "sid=ann" }, { "x-auth-token": "bob" }, { cookie: "_ga=1" }), "v1 v2 v3 v4 v2", control);
    assertHeaders(await visit(rig, page.path), { "cache-control": control });
    await rig.advance(61_000);
    assert.equal(await bodies(page, {}), "v5");
  }
  assert.equal(await bodies(under("force_ttl", versioned("private", { "set-cookie": "sid=new" })), {}, {}), "v1 v2");
});

test("max_ttl cuts a longer lifetime, and browsers get the origin's own", async () => {
  const page = under("max_ttl");
  assertHeaders(await visit(rig, page.path), { "cache-control": "max-age=60" });
  assert.equal(await bodies(page, {}), "v1");
  await rig.advance(11_000);
  assert.equal(await bodies(page, {}), "v2");
});

test("only_cookies ignores every other cookie of a request, but not of a response", async () => {
  const page = under("only_cookies", (call) => fresh(call.headers.cookie ?? "guest", { vary: "Cookie" }));
  assert.equal(await bodies(page, { cookie: "a=1" }, { cookie: "b=2; sid=ann" }, { cookie: "c=3" }), "guest sid=ann guest");
  assert.equal(page.calls.length, 2);
  assert.equal(await bodies(under("only_cookies", versioned("max-age=60", { "set-cookie": "csrftoken=1" })), {}, {}), "v1 v2");
});

test("key_cookies keeps one shared copy for each value, in any order and in every isolate", async () => {
  const page = under("key_cookies", (call) => fresh(`${call.headers.cookie}`.replace("; ", "+")));
  const cookies = ["currency=EUR; lang=de", "_ga=1; lang=de; currency=EUR", "currency=USD", "_ga=2", "currency=USD; sid=ann"];
  const expected = "currency=EUR+lang=de currency=EUR+lang=de currency=USD undefined currency=USD";
  assert.equal(await bodies(page, ...cookies.map((cookie) => ({ cookie }))), expected);
  assert.equal((await rig.at(1).fetch(page.path, { headers: { cookie: "currency=USD" } })).text, "currency=USD");
  assert.equal(page.calls.length, 3);
});

test("drop_set_cookies gives a guest's new session to nobody, unless the page is that guest's alone", async () => {
  const sets = (control) => under("drop_set_cookies", versioned(control, { "set-cookie": ["sid=new", "_ga=1"] }));
  const page = sets("max-age=60");
  assertHeaders(await visit(rig, page.path), { "set-cookie": ["_ga=1"] });
  assert.equal(await bodies(page, {}), "v1");
  assertHeaders(await visit(rig, sets("private").path), { "set-cookie": ["sid=new", "_ga=1"] });
  assertHeaders(await visit(rig, sets("public, max-age=60").path, { cookie: "sid=ann" }), { "set-cookie": ["sid=new", "_ga=1"] });
});

test("only_query ignores every other parameter", async () => {
  const page = under("only_query");
  assert.equal(await bodies(page, "?a=1&page=2", "?page=2&b=2", "?page=3", "?c", ""), "v1 v1 v2 v3 v3");
  assert.deepEqual(page.calls.map(({ url }) => url.slice(page.path.length)), ["?page=2", "?page=3", ""]);
});

test("ignore_vary makes one copy of a page that only claims to differ", async () => {
  const page = under("ignore_vary", versioned("max-age=60", { vary: "user-agent, Accept-Language" }));
  const requests = [{ "user-agent": "a" }, { "user-agent": "b", origin: "https://a.test" }, { "accept-language": "de" }];
  assert.equal(await bodies(page, ...requests), "v1 v1 v2");
});

test("credential_headers makes a header as private as Authorization, which stays so", async () => {
  const [token, basic] = [{ "x-token": "a" }, { authorization: "Basic YQ==" }];
  assert.equal(await bodies(under("credential_headers"), token, {}, token, basic, {}), "v1 v2 v3 v4 v2");
});

test("key_headers keeps a copy for each value, and a credential's copy in one isolate's memory", async () => {
  const [de, fr] = [{ "x-country": "de" }, { "x-country": "fr" }];
  assert.equal(await bodies(under("key_headers"), de, fr, {}, de, fr), "v1 v2 v3 v1 v2");
  const [here, there] = [{ "cf-connecting-ip": "192.0.2.1" }, { "cf-connecting-ip": "192.0.2.2" }];
  assert.equal(await bodies(under("key_headers"), here, there, here), "v1 v2 v1");
  const [page, ann, bob] = [under("key_headers"), { authorization: "ann" }, { authorization: "bob" }];
  assert.equal(await bodies(page, ann, bob, ann, bob, {}), "v1 v2 v1 v2 v3");
  assert.equal((await rig.at(1).fetch(page.path, { headers: ann })).text, "v4");
});

test("replicas sends a key through a replica before it is hot", async () => {
  for (const [folder, expected] of [["replicas", true], ["plain", false]]) {
    await rig.resetCounts();
    await visit(rig, under(folder).path);
    assert.equal(Object.keys((await rig.counts()).byObject).some((name) => name.startsWith("replica/")), expected);
  }
});

test("beta and jitter each bring a refresh forward", async (t) => {
  for (const [folder, expected] of [["beta", true], ["jitter", true], ["plain", false]]) {
    await t.test(folder, async (t) => {
      await rig.freeze(t);
      const page = under(folder, async (call) => (await rig.advance(100), fresh(`v${call.n}`, { "cache-control": "max-age=600000" })));
      await visit(rig, page.path);
      await rig.advance(599_999_000);
      for (let i = 0; i < 10; i++) assert.equal((await visit(rig, page.path)).cache.hit, true);
      assert.equal(page.calls.length > 1, expected);
    });
  }
});
