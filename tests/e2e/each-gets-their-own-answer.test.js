// Leaving a cookie or a parameter out of a fill never changes what a visitor ends up with.

import assert from "node:assert/strict";
import { test } from "node:test";
import { useRig } from "../rig/index.js";
import { assertAll, hold, stampede, testRuntimeIsQuiet, visit } from "../rig/scenes.js";

const rig = await useRig({
  isolates: 2,
  dataCentres: 2,
  settings: {
    ignore_cookies: ["theme"],
    ignore_query: ["gclid", "utm_*"],
    rules: [{ path: "/any-cookie/*", ignore_cookies: ["*"] }],
  },
});

/** As express-session does, it starts a session for whoever comes without one. */
const withSessions = (cacheControl) => ({ n, headers }) => ({
  headers: { "cache-control": cacheControl, ...(!headers.cookie && { "set-cookie": `sid=new-${n}; Path=/; HttpOnly` }) },
  body: "page",
});

for (const [what, suffix, cookie] of [
  ["a sign-in's callback", "?code=4%2F0AX&gclid=1", "theme=dark"],
  ["a link with a token in its path", "Zk3q9Xv2Lm8Tn4Rb7Yc1Hd6J", "theme=dark"],
  ["a member's link that adds to a cart", "?add-to-cart=7&utm_source=mail", "sid=ann; theme=dark"],
]) {
  test(`${what} reaches the origin once, as it was sent`, async () => {
    const page = rig.origin.page({ status: 302, headers: { location: "/account", "set-cookie": "sid=new" } });
    const reply = await visit(rig, page.path + suffix, { headers: { cookie } });
    assert.deepEqual([reply.status, reply.headers["set-cookie"]], [302, ["sid=new"]]);
    assert.deepEqual(page.calls.map((call) => [call.url, call.headers.cookie]), [[page.path + suffix, cookie]]);
  });
}

test("a guest's link that adds to a cart is repeated, and leaves them one session with one item", async () => {
  const carts = new Map();
  const page = rig.origin.page(({ n, headers }) => {
    const session = headers.cookie?.match(/sid=(\d+)/)?.[1] ?? String(n);
    carts.set(session, (carts.get(session) ?? 0) + 1);
    return { status: 302, headers: { location: "/cart", "set-cookie": `sid=${session}` } };
  });
  const reply = await visit(rig, `${page.path}?add-to-cart=7`, { headers: { cookie: "theme=dark" } });
  assert.deepEqual(page.calls.map((call) => call.headers.cookie), [undefined, "theme=dark"]);
  assert.deepEqual([reply.headers["set-cookie"], carts.get("2")], [["sid=2"], 1]);
});

test("a page whose link only looks like a one-time one is still shared, as it is without the ignored cookie", async () => {
  const page = rig.origin.page(({ headers }) => ({ headers: { "cache-control": "public, max-age=60" }, body: headers.cookie ?? "plain" }));
  const replies = await rig.burst(20, `${page.path}?code=SUMMER`, { headers: { cookie: "theme=dark" } });
  assert.deepEqual([page.calls.length, replies.filter(({ text }) => text === "plain").length], [2, 19]);
});

for (const cacheControl of ["max-age=60", "no-store"]) {
  test(`with every cookie ignored, a fill (${cacheControl}) takes nobody's session away`, async () => {
    const signedIn = (i) => ({ headers: { cookie: `sid=user-${i}` } });
    const [alone, crowded] = [0, 1].map(() => rig.origin.page(withSessions(cacheControl), "/any-cookie"));
    const replies = [await visit(rig, alone.path, signedIn(0)), ...(await stampede(rig, crowded, 10, signedIn))];
    assertAll(replies, "page");
    assert.deepEqual(replies.flatMap((reply) => reply.headers["set-cookie"] ?? []), []);
  });
}

test("and a guest who leads such a fill still gets a session", async () => {
  const page = rig.origin.page(withSessions("max-age=60"), "/any-cookie");
  assert.match(String((await visit(rig, page.path)).headers["set-cookie"]), /^sid=new-/);
});

test("a private page is always made from the real request", async () => {
  const page = rig.origin.page(({ url, headers }) => ({ headers: { "cache-control": "private" }, body: `${url} ${headers.cookie}` }));
  const [url, init] = [(i) => `${page.path}?gclid=${i}`, (i) => ({ headers: { cookie: `theme=${i}` } })];
  const own = (i) => `${url(i)} theme=${i}`;
  for (const i of [0, 1, 2]) {
    assert.equal((await visit(rig, url(i), init(i))).text, own(i));
    await rig.advance(i * 600_000);
  }
  const gate = hold(page);
  const { replies } = await rig.crowd(6, url, init);
  gate.open();
  assert.deepEqual((await replies).map(({ text }) => text), [0, 1, 2, 3, 4, 5].map(own));
});

for (const [status, headers] of [[301, { "cache-control": "max-age=600" }], [302, {}]]) {
  test(`a ${status} that repeats the query gives each visitor their own campaign`, async () => {
    const script = ({ url, path }) => ({ status, headers: { ...headers, location: `${path}docs/${url.slice(path.length)}` } });
    const target = (reply) => reply.headers.location.split("docs/")[1];
    for (const queries of [["?utm_source=a", "?utm_source=b", ""], ["", "?utm_source=a", "?page=2&utm_source=b"]]) {
      const [inTurn, atOnce] = [rig.origin.page(script), rig.origin.page(script)];
      for (const query of queries) assert.equal(target(await visit(rig, inTurn.path + query)), query);
      const gate = hold(atOnce);
      const { replies } = await rig.crowd(6, (i) => atOnce.path + queries[i % 3]);
      gate.open();
      assert.deepEqual((await replies).map(target), [...queries, ...queries]);
    }
  });
}

test("a crowd that meets the origin's own error page all see it", async () => {
  const body = "<h1>Back at noon</h1>";
  const page = rig.origin.page({ status: 503, headers: { "content-type": "text/html" }, body });
  const replies = await stampede(rig, page, 100);
  assertAll(replies, body, 503);
  assert.deepEqual(new Set(replies.map((reply) => reply.headers["content-type"])), new Set(["text/html"]));
  assert.ok(page.calls.length <= 3, `${page.calls.length} fetches`);
});

testRuntimeIsQuiet(rig);
