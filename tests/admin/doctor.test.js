// herdgate doctor, against a sound deployment and against one that is broken in each way that it checks.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { useRig } from "../rig/index.js";
import { herdgate } from "./cli.js";
import { ask } from "./operator.js";

const SOUND = { "cache-control": "max-age=600", "surrogate-key": "home", "content-type": "text/html" };
const rig = await useRig({ isolates: 2, settings: { purge_lag: "1s" } });
const home = rig.origin.on("/", { headers: SOUND, body: "home" });

/** The site's front door: it deals requests round the isolates. `change` may alter or replace each answer. */
async function front(t, fleet, change = (reply) => reply) {
  let dealt = 0;
  const server = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray());
    const init = { method: request.method, headers: { authorization: request.headers.authorization }, ...(body.length > 0 && { body }) };
    const { status, headers, text } = await fleet.at(dealt++).fetch(request.url, init);
    const kept = ["cache-status", "cache-control"].map((name) => [name, headers[name] ?? ""]);
    const reply = change({ status, headers: Object.fromEntries(kept), text }, request, String(body));
    response.writeHead(reply.status, reply.headers).end(reply.text);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Asserts that exactly these checks do not pass, each as `[status, what it says]`. */
async function assertFinds(t, expected, { fleet = rig, change, args = [] } = {}) {
  const { status, out, err } = await herdgate(["doctor", await front(t, fleet, change), "--json", ...args]);
  const found = JSON.parse(out).checks.filter((check) => check.status !== "pass");
  assert.deepEqual(Object.fromEntries(found.map(({ name, status }) => [name, status])), Object.fromEntries(Object.entries(expected).map(([name, [status]]) => [name, status])), JSON.stringify(found) + err);
  for (const { name, message, remedy } of found) assert.match(`${message} ${remedy}`, expected[name][1]);
  assert.equal(status, found.some((check) => check.status === "failure") ? 1 : 0);
}

test("a sound deployment passes every check, gently, and nothing of the site's changes", async (t) => {
  const other = rig.origin.on("/other", { headers: SOUND });
  await rig.fetch("/other");
  await rig.resetCounts();
  const { status, out } = await herdgate(["doctor", await front(t, rig), "--origin", rig.origin.url]);
  const names = "settings shield clocks kv cache-api connections origin zone-cache fill tags reach distance unaltered in-front burst purge".split(" ");
  assert.deepEqual([status, [...out.matchAll(/^ok +(\S+)/gm)].map(([, name]) => name)], [0, names], out);
  assert.match(out, /12 requests at once, in 2 isolates, cost 1 fetch\./);
  assert.match(out, /An object can have 6 calls open/);
  assert.ok(rig.origin.calls.length <= 14 && rig.origin.peak === 1);
  assert.doesNotMatch(JSON.stringify(rig.origin.calls.map(({ headers }) => headers)), /rig-token/);
  assert.equal((await rig.fetch("/")).cache.stored, true);
  await rig.fetch("/other");
  assert.equal(other.calls.length, 1);
});

test("objects with too few connections, and a body that is rewritten on its way but still matches its headers", async (t) => {
  const filled = (text) => ({ headers: { ...SOUND, "content-encoding": "gzip" }, body: gzipSync(text) });
  const script = (text, own) => (home.script = ({ headers, n }) => (headers["accept-encoding"] === "gzip" ? filled(text) : { headers: SOUND, body: own(n) }));
  const args = ["--origin", rig.origin.url];
  t.after(() => rig.set({ connections: 6 }));
  await rig.set({ connections: 4 });
  script("[email protected]", () => "ann@example.test");
  await assertFinds(t, { connections: ["warning", /only 4 calls open/], unaltered: ["failure", /differs from the one/] }, { args });
  await rig.set({ connections: 100 });
  script("0", String);
  await assertFinds(t, { unaltered: ["warning", /differs at each request/] }, { args });
  script("home", () => "home");
  assert.match((await herdgate(["doctor", await front(t, rig), ...args])).out, /ok +connections +Calls between objects do not count[^]*ok +unaltered/);
});

test("stores that fail, a cache before the origin, a mislabelled body, lost tags, a lengthened lifetime, a wrong clock and no way from objects to the origin", async (t) => {
  const [start, answer] = [home.calls.length, { headers: { "cache-control": "max-age=600", "cf-cache-status": "HIT", "content-type": "text/html" }, body: gzipSync("home") }];
  home.script = ({ n, response }) => (n - start <= 2 ? answer : void response.destroy());
  for (const isolate of rig.isolates) await isolate.set({ offset: 10_000 });
  t.after(() => rig.advance(10_000));
  await rig.set({ kv: "fail", cacheApi: "fail" });
  t.after(() => rig.set({ kv: "ok", cacheApi: "ok" }));
  const change = (reply) => ({ ...reply, headers: { ...reply.headers, "cache-control": "max-age=14400" } });
  const expected = {
    clocks: ["warning", /clock is \d+ ms from/],
    reach: ["warning", /cannot reach the origin/],
    kv: ["failure", /KV does not work/],
    "cache-api": ["warning", /does not work here/],
    "zone-cache": ["failure", /cf-cache-status: HIT/],
    fill: ["failure", /is gzip, and is not labelled/],
    tags: ["warning", /Surrogate-Key/],
    "in-front": ["warning", /Browser Cache TTL/],
  };
  await assertFinds(t, expected, { change });
});

test("a body that is not the gzip that it claims, is polished, has a coding that was not asked for, or breaks off", async () => {
  const cases = [
    [{ headers: { "content-encoding": "gzip" }, body: "plain" }, "failure", /labelled gzip, and is not/],
    [{ headers: { "cf-polished": "origSize=9" }, body: "small" }, "warning", /Polish/],
    [{ headers: { "content-encoding": "compress" }, body: "packed" }, "warning", /got compress/],
    [({ response }) => void response.writeHead(200, { "content-length": 9 }).write("a", () => response.destroy()), "failure", /broke off/],
  ];
  for (const [script, status, words] of cases) {
    const { checks } = await ask(rig, "doctor", { step: "origin", url: rig.origin.page(script).path });
    const fill = checks.find(({ name }) => name === "fill");
    assert.ok(fill?.status === status && words.test(fill.message + fill.remedy), JSON.stringify(checks));
  }
});

test("a cache in front of the Worker, an origin that gives objects another answer, and a purge that is lost", async (t) => {
  const start = home.calls.length;
  home.script = ({ n }) => (n - start <= 2 ? { headers: SOUND } : { status: 404 });
  const kept = new Map();
  const change = (reply, { method, url }, body) => {
    if (method !== "GET" && !body.includes('"value"')) return reply;
    return kept.get(url + body) ?? kept.set(url + body, reply).get(url + body);
  };
  const expected = {
    "in-front": ["failure", /Workers Cache off/],
    reach: ["failure", /status 404 .* isolate gets 200/],
    purge: ["failure", /still served/],
  };
  await assertFinds(t, expected, { change });
});

test("a shield that is far from the origin is told where to go", async (t) => {
  const regions = { regions: ["oc"], originRegion: "weur", distance: 100 };
  home.script = { headers: SOUND };
  await rig.redeploy({ ...regions, settings: { purge_lag: "1s", shield: { location: "oc" } } });
  await assertFinds(t, { distance: ["warning", /Set shield\.location = "weur"/] });
  await rig.redeploy({ regions: undefined, originRegion: undefined, settings: { purge_lag: "1s" } });
});

test("a shield that fails, and an origin that is down", async (t) => {
  home.script = { status: 503 };
  await rig.set({ shield: "fail" });
  const expected = {
    shield: ["failure", /does not work/],
    connections: ["failure", /cannot call another/],
    origin: ["failure", /status 503/],
    burst: ["failure", /cost 2 fetches/],
    purge: ["failure", /need the shield/],
  };
  await assertFinds(t, expected);
});

test("missing bindings, a Cache API that keeps nothing, an ignored session, and an origin that is the Worker itself", async (t) => {
  await rig.redeploy({ isolates: 1, shield: false, kv: false, cacheApi: false, via: "loop", settings: { ignore_cookies: ["sid"] } });
  const expected = {
    settings: ["failure", /sid/],
    shield: ["failure", /not bound.*herdgate init/],
    kv: ["warning", /not bound/],
    "cache-api": ["warning", /keeps nothing/],
    origin: ["failure", /came back to this Worker/],
  };
  await assertFinds(t, expected);
});

test("invalid or risky settings, a missing secret and a missing token", async (t) => {
  const secret = { settings: ["failure", /secret put ORIGIN_KEY/], origin: ["failure", /./] };
  const cases = [
    [{ settings: { betta: 1 } }, { worker: ["failure", /betta/] }],
    [{ settings: { purge_lag: "1s", origin: { headers: { "X-Key": { secret: "ORIGIN_KEY" } } } } }, secret],
    [{ settings: { purge_lag: "1s", ignore_cookies: ["*"] } }, { settings: ["warning", /every session/] }],
    [{ settings: {}, token: null }, { worker: ["failure", /HERDGATE_TOKEN/] }],
  ];
  home.script = { headers: SOUND };
  for (const [options, expected] of cases) {
    await rig.redeploy({ via: "url", shield: true, kv: "HERDGATE_KV", cacheApi: true, ...options });
    await assertFinds(t, expected);
  }
});
