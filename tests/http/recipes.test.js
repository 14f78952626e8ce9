import assert from "node:assert/strict";
import { test } from "node:test";
import { checkVars } from "../../bin/lib/settings.js";
import { barrier, sleep, useRig } from "../rig/index.js";
import { assertHeaders, fresh, visit } from "./common.js";
import { recipe, titles } from "./recipe.js";

const rig = await useRig({ isolates: 4 });

const CHECKS = {
  async "A site with no sign-in"() {
    for (const headers of [{}, { "cache-control": "no-cache" }]) {
      const page = rig.origin.page({ headers });
      for (const i of [1, 2, 3]) await visit(rig, `${page.path}?utm_source=${i}`, { cookie: `banner=${i}` });
      assert.equal(page.calls.length, 1);
    }
  },

  async WordPress() {
    const site = rig.origin.on("/*", ({ headers, n }) => ({ body: `${n}${/logged_in|cart/.test(headers.cookie) ? " personal" : ""}` }));
    const text = async (path, cookie) => (await visit(rig, path, cookie && { cookie })).text;
    const admin = "wordpress_test_cookie=x; wordpress_logged_in_abc=1";
    assert.deepEqual([await text("/", admin), await text("/"), await text("/", admin)], ["1 personal", "2", "3 personal"]);
    assert.equal(await text("/?utm_source=x", "wordpress_test_cookie=x; wp-settings-1=y; _ga=1"), "2");
    assert.equal(await text("/", "unlisted_cart=1"), "4 personal");
    assert.deepEqual([await text("/wp-admin/admin.php/a.css", admin), await text("/wp-admin/admin.php/a.css")], ["5", "5"]);
    for (const path of ["/wp-admin/", "/wp-login.php", "/wp-json/wp/v2/posts"]) {
      assert.equal((await visit(rig, path)).cache.fwd, "bypass", path);
    }
    await visit(rig, "/wp-login.php", { cookie: "wordpress_test_cookie=x" }, { method: "POST" });
    assert.equal(site.calls.at(-1).headers.cookie, "wordpress_test_cookie=x");
  },

  async "Next.js"() {
    for (const stale of ["stale-while-revalidate=600", "stale-while-revalidate"]) {
      const headers = { "cache-control": `s-maxage=60, ${stale}`, vary: "RSC, Next-Router-State-Tree, Accept-Encoding" };
      const page = rig.origin.page((call) => ({ headers, body: `${call.headers.rsc ? "data" : "html"} ${call.n}` }));
      const text = async (sent) => (await visit(rig, page.path, sent)).text;
      assert.deepEqual([await text(), await text({ rsc: "1" }), await text({ cookie: "theme=dark" })], ["html 1", "data 2", "html 1"]);
      assert.equal(await text({ cookie: "__prerender_bypass=1" }), "html 3");
      for (const name of ["session", "__Secure-authjs.session-token.0", "better-auth.session_token", "sb-abc-auth-token", "__session"]) {
        const guarded = rig.origin.page((call) => (call.headers.cookie ? { headers, body: "for members" } : { status: 307, headers: { location: "/login" } }));
        const replies = [await visit(rig, guarded.path, { cookie: `${name}=ann` }), await visit(rig, guarded.path)];
        assert.deepEqual(replies.map(({ status }) => status), [200, 307], name);
      }
      await rig.advance(120_000);
      assert.deepEqual([await text(), await text()], ["html 1", "html 4"], stale);
    }
  },

  async "Express with sessions"() {
    rig.origin.on("/express*", ({ headers, n }) => {
      const user = /connect\.sid=(\w+)/.exec(headers.cookie)?.[1];
      return { headers: { "cache-control": "public, max-age=0", ...(!user && { "set-cookie": `connect.sid=new${n}` }) }, body: `${user ?? "guest"} ${n}` };
    });
    const text = async (path, cookie) => (await visit(rig, path, { cookie })).text;
    assertHeaders(await visit(rig, "/express"), { "set-cookie": undefined });
    assert.deepEqual([await text("/express", "connect.sid=ann"), await text("/express?utm_source=a", "any=1")], ["ann 2", "guest 1"]);
    assert.deepEqual([await text("/express.css", "connect.sid=ann"), await text("/express.css", "connect.sid=bob")], ["guest 3", "guest 3"]);
    assert.equal((await visit(rig, "/login")).cache.fwd, "bypass");
  },

  async Django() {
    const page = rig.origin.page(({ headers, n }) => ({ headers: { vary: "Cookie" }, body: `${headers.cookie} ${n}` }));
    const text = async (cookie) => (await visit(rig, page.path, { cookie })).text;
    assert.deepEqual([await text("csrftoken=a"), await text("sessionid=ann"), await text("csrftoken=b")], ["undefined 1", "sessionid=ann 2", "undefined 1"]);
    const form = rig.origin.page(({ n }) => ({ headers: { vary: "Cookie", "set-cookie": `csrftoken=${n}` }, body: String(n) }));
    for (const { text, headers } of await rig.burst(4, form.path)) assert.deepEqual(headers["set-cookie"], [`csrftoken=${text}`]);
  },

  async GraphQL() {
    rig.origin.on("/graphql", ({ n }) => ({ headers: { "content-type": "application/json", "cache-control": "no-store" }, body: `{"data":${n}}` }));
    const post = async (query, { cookie = "any=1", path = "/graphql" } = {}) =>
      (await visit(rig, path, { cookie, "content-type": "application/json" }, { method: "POST", body: JSON.stringify({ query }) })).json().data;
    assert.deepEqual([await post("{a}"), await post("{a}", { cookie: "session=ann" }), await post("{a}")], [1, 2, 1]);
    assert.deepEqual([await post("mutation{a}", { path: "/graphql?write" }), await post("{a}"), await post("mutation{a}"), await post("{a}")], [3, 1, 4, 5]);
  },

  async "An authenticated API"() {
    const script = ({ headers, n }) => fresh(`${headers.authorization ?? headers["x-session-token"]} ${n}`);
    const [report, other] = [rig.origin.page(script, "/v1/reports"), rig.origin.page(script, "/v1")];
    const texts = async (page, name, ...users) => {
      const all = [];
      for (const user of users) all.push((await visit(rig, page.path, { [name]: user })).text);
      return all;
    };
    assert.deepEqual(await texts(report, "authorization", "ann", "bob", "ann"), ["ann 1", "bob 2", "ann 1"]);
    assert.deepEqual(await texts(other, "x-session-token", "ann", "bob", "ann"), ["ann 1", "bob 2", "ann 3"]);
    report.script = { status: 503 };
    await rig.advance(61_000);
    assert.equal((await visit(rig, report.path, { authorization: "ann" })).status, 503);
  },

  async "Live data with a lifetime of one second"(t) {
    await rig.freeze(t);
    const page = rig.origin.page(() => ({ body: String(rig.now()) }), "/live");
    for (let tick = 0; tick < 20; tick++) {
      const replies = await rig.burst(8, (i) => `${page.path}?_=${tick}-${i}`, (i) => ({ headers: { cookie: `id=${i}` } }));
      for (const { text } of replies) assert.ok(rig.now() - Number(text) <= 2000, `${rig.now() - Number(text)} ms old`);
      await rig.settle();
      await rig.advance(250);
    }
    assert.ok(page.calls.length <= 10, `${page.calls.length} fetches in 5 s`);
  },

  async "A fragile or paid origin"() {
    await rig.resetCounts();
    const gate = barrier();
    const pages = rig.origin.page((call) => gate.wait().then(() => ({ body: call.path })));
    const crowd = await rig.crowd(24, (i) => `${pages.path}${i % 6}`);
    await gate.reached(2);
    // Long enough for the rate to allow a third.
    await sleep(500);
    gate.open();
    for (const reply of await crowd.replies) assert.equal(reply.status, 200);
    assert.deepEqual([pages.calls.length, rig.origin.peak], [6, 2]);
    await rig.settle();
    pages.script = { status: 503 };
    await rig.advance(6 * 86_400_000);
    const reply = await visit(rig, `${pages.path}0`);
    assert.deepEqual([reply.text, reply.cache.detail], [`${pages.path}0`, "stale-if-error"]);
  },

  async "A shop under a flash sale"() {
    const busy = rig.origin.on("/busy.html", { headers: { "content-type": "text/html" }, body: "Back soon" });
    const product = rig.origin.page({ headers: { "cache-control": "no-cache" }, body: "shoe" }, "/products");
    for (let i = 0; i < 3; i++) assert.equal((await visit(rig, product.path)).text, "shoe");
    assert.deepEqual([product.calls.length, busy.calls.length], [1, 1]);
  },

  async "A locked origin"() {
    const page = rig.origin.page(({ headers }) => ({ status: headers["x-origin-key"] === "open sesame" ? 200 : 403 }));
    for (const method of ["GET", "POST"]) assert.equal((await visit(rig, page.path, { method })).status, 200);
  },

  async "A keyed API"() {
    const api = rig.origin.page(({ headers }) => ({ body: `${headers.host} ${headers.authorization === "Bearer paid"}` }), "/v1");
    for (const user of ["a", "b"]) {
      const reply = await visit(rig, api.path, { headers: { authorization: user, cookie: `sid=${user}` } });
      assert.equal(reply.text, "api.example.test true");
    }
    assert.equal(api.calls.length, 1);
  },
};

for (const title of titles) {
  test(`the recipe "${title}" does what it says`, async (t) => {
    const settings = await recipe(title);
    await checkVars({ HERDGATE: settings }, title);
    // The rig's origin speaks no TLS.
    const plain = JSON.parse(JSON.stringify(settings).replaceAll("https://", "http://"));
    await rig.redeploy({ settings: plain, vars: { ORIGIN_KEY: "open sesame", API_KEY: "Bearer paid" } });
    await CHECKS[title](t);
  });
}
