import assert from "node:assert/strict";
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";
import { until, useRig } from "../rig/index.js";
import { Origin } from "../rig/origin.js";
import { assertAll, hold, tally, testRuntimeIsQuiet, visit } from "../rig/scenes.js";

const PAGE = { headers: { "cache-control": "max-age=60" }, body: "ok" };
const SECRET = "k3y-that-stays-at-the-edge";
const BROWSER = { accept: "text/html,application/xhtml+xml,*/*;q=0.8" };

const service = new Origin();
await service.listen();
after(() => service.close());

const origins = {
  api: { url: "http://api.test/base/", max_concurrency: 2, headers: { "X-API-Key": { secret: "API_KEY" }, "X-Via": "edge" } },
  bound: { binding: "SERVICE" },
  spent: { url: "http://spent.test", max_rate: "1/day" },
  locked: { url: "http://locked.test", headers: { "X-Key": { secret: "UNSET_KEY" } } },
  unbound: { binding: "NOTHING" },
};
const settings = { origins, rules: Object.keys(origins).map((name) => ({ path: `/${name}/*`, send_to: name })) };
const rig = await useRig({
  isolates: 2,
  settings,
  vars: { API_KEY: `${SECRET}\r\n` },
  bindings: { SERVICE: { type: "external", address: new URL(service.url).host, http: {} } },
});
const stats = async () => (await rig.fetch("/_herdgate/stats", { headers: rig.admin })).json();

test("a rule's fills and writes go to its origin, by URL or by binding", async () => {
  const [api, bound] = [rig.origin.on("/base/api/*", PAGE), service.on("/bound/*", PAGE)];
  for (const method of ["GET", "GET", "POST"]) {
    assertAll([await visit(rig, "/api/a", { method }), await visit(rig, "/bound/a", { method })], "ok");
  }
  const seen = (route) => route.calls.map(({ method, headers }) => `${method} ${headers.host}`);
  assert.deepEqual(seen(api), ["GET api.test", "POST api.test"]);
  assert.deepEqual(seen(bound), ["GET www.example.test", "POST www.example.test"]);
});

test("an origin's headers replace the client's, make nothing personal, and go nowhere else", async () => {
  const echo = ({ headers }) => ({ headers: { ...PAGE.headers, "x-api-key": headers["x-api-key"], vary: "X-API-Key" }, body: "ok" });
  const [api, site] = [rig.origin.on("/base/api/keyed", echo), rig.origin.page(PAGE)];
  const { result: replies, messages } = await rig.record(async () => [
    await visit(rig, "/api/keyed", { headers: { "x-api-key": "CLIENTS-OWN", "x-via": "client" } }),
    await visit(rig, "/api/keyed", { headers: { "x-api-key": "another" } }, 1),
    await visit(rig, "/api/keyed", { method: "POST" }),
    await visit(rig, site.path),
  ]);
  assertAll(replies, "ok");
  assert.deepEqual(tally(api.calls, ({ headers }) => `${headers["x-api-key"]} ${headers["x-via"]}`), { [`${SECRET} edge`]: 2 });
  const elsewhere = [replies.map((reply) => reply.headers), site.calls[0].headers, messages, rig.logs, await stats()];
  assert.doesNotMatch(JSON.stringify(elsewhere), new RegExp(`${SECRET}|CLIENTS-OWN`));
});

test("a missing secret or binding is named, and costs only its own origin", async () => {
  await rig.resetCounts();
  for (const [path, cause] of [["/locked/a", /origins.locked.headers.x-key needs the secret UNSET_KEY/], ["/unbound/a", /NOTHING/]]) {
    await rig.advance(11_000);
    const { status, cache } = await rig.fetch(path);
    assert.deepEqual([status, cache.detail], [502, "settings"]);
    await until(() => rig.warnings.some(({ message }) => cause.test(message)), "the log line");
  }
  assert.equal(rig.origin.calls.length, 0);
});

test("a hanging API takes no slot from the site, and each has its own stats", async () => {
  const [api, site] = [rig.origin.on("/base/api/hang/*", PAGE), rig.origin.page(PAGE)];
  const gate = hold(api);
  const hanging = rig.burst(20, (i) => `/api/hang/${i}`);
  await until(async () => (await stats()).origins.api.queued > 0, "a queue for the API");
  assertAll(await rig.burst(40, (i) => site.path + i), "ok");
  const gates = (await stats()).origins;
  assert.deepEqual([gates.api.limit, gates.origin.queued], [2, 0]);
  gate.open();
  await hanging;
  assert.deepEqual((await stats()).origin_results.bound, { ok: 2 });
});

test("an origin has its own time-out, breaker and location", async (t) => {
  const api = { url: "http://api.test", timeout: "1s", location: "weur" };
  const own = await useRig({ regions: ["enam"], distance: 0, settings: { origins: { api }, rules: [{ path: "/api/*", send_to: "api" }] } }, t);
  const [slow, site] = [own.origin.on("/api/slow", PAGE), own.origin.page(PAGE)];
  const gates = [hold(slow), hold(site)];
  const waiting = own.fetch(site.path);
  await gates[1].reached();
  assert.equal((await own.fetch("/api/slow")).status, 504);
  gates.forEach((gate) => gate.open());
  assertAll([await waiting], "ok");

  own.origin.on("/api/down/*", { status: 503 });
  let urls = 0;
  await until(async () => (await own.fetch(`/api/down/${urls++}`)).cache.detail === "breaker-open", "the API's breaker to open");
  const { origins: states } = (await own.fetch("/_herdgate/stats", { headers: own.admin })).json();
  assert.deepEqual([states.api.breaker, states.origin.breaker], ["open", "closed"]);
  const placed = Object.entries((await own.objects()).regions).filter(([name]) => name.startsWith("gate/"));
  assert.deepEqual(placed.map(([, region]) => region).toSorted(), ["enam", "weur"]);
});

test("a refused browser gets a page that tries again at its own moment, and never sends a form again", async () => {
  await visit(rig, "/spent/first");
  await rig.resetCounts();
  const pages = await rig.burst(12, (i) => `/spent/${i}`, { headers: BROWSER });
  assert.deepEqual(tally(pages, ({ status, headers }) => `${status} ${headers["content-type"]} ${headers["cache-control"]}`), {
    "503 text/html; charset=utf-8 no-store": 12,
  });
  const delays = pages.map(({ text }) => Number(/http-equiv="refresh" content="(\d+)"/.exec(text)[1]));
  assert.ok(new Set(delays).size > 1 && Math.min(...delays) >= Number(pages[0].headers["retry-after"]) - 5, `${delays}`);

  const form = await rig.fetch("/spent/order", { method: "POST", headers: BROWSER, body: "item=1" });
  assert.match(form.text, /did not reach it/);
  assert.doesNotMatch(form.text + Object.keys(form.headers), /refresh|reload|<form/);
  const other = await rig.fetch("/spent/data", { headers: { accept: "application/json" } });
  assert.deepEqual([other.status, other.headers["content-type"]], [503, "text/plain; charset=utf-8"]);
  assert.ok(Number(other.headers["retry-after"]) >= 60);
  assert.equal(rig.origin.calls.length, 0);
});

test("or the site's error_page, which is fetched once beforehand whatever its headers say", async () => {
  await rig.redeploy({ settings: { ...settings, error_page: "/busy.html" } });
  const headers = { "content-type": "text/html", "content-encoding": "gzip", "cache-control": "no-store" };
  const busy = rig.origin.on("/busy.html", { headers, body: gzipSync("<h1>Back soon</h1>") });
  for (const isolate of [0, 1]) await visit(rig, rig.origin.page(PAGE).path, {}, isolate);
  await rig.advance(10_000);
  const replies = await rig.burst(4, "/spent/page", { headers: BROWSER });
  assertAll(replies, "<h1>Back soon</h1>", 503);
  assert.ok(replies.every((reply) => Number(reply.headers.refresh) > 0));
  assert.equal(busy.calls.length, 1);
});

testRuntimeIsQuiet(rig);
