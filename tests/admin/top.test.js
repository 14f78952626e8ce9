// What top and inspect say of traffic as visitors send it, and whether the advice works when it is taken.

import assert from "node:assert/strict";
import { test } from "node:test";
import { TOML } from "../../bin/lib/edit.js";
import { useRig } from "../rig/index.js";
import { herdgate } from "./cli.js";
import { admin, ask, range } from "./operator.js";

const rig = await useRig({ isolates: 2, settings: { beta: 0 } });
const MAX_AGE = { "cache-control": "max-age=600" };

/** The fleet's top, once each isolate has reported. */
async function top() {
  await rig.settle();
  await ask(rig, "top", undefined, 1);
  return ask(rig, "top");
}

/** Moves past all earlier traffic. */
async function forget() {
  await top();
  await rig.advance(6 * 60_000);
}

async function send(count, path, init = () => ({})) {
  for (let i = 0; i < count; i++) await rig.at(i).fetch(path(i), init(i));
}

const cookie = (text) => (i) => ({ headers: { cookie: text.replaceAll("#", `visitor${i}`) } });

/** What the origin answers, the query and headers of visitor `i`, and the right first suggestion. */
const FAULTS = [
  [{}, () => "", undefined, 'ttl = "5m"'],
  [MAX_AGE, (i) => `?page=2&utm_source=visitor${i}&utm_medium=m`, undefined, 'ignore_query = ["...", "utm_*"]'],
  [{ ...MAX_AGE, vary: "Cookie" }, () => "", cookie("_ga=#; banner=#"), 'ignore_cookies = ["...", "banner"]'],
  [{ ...MAX_AGE, vary: "Accept-Encoding, User-Agent" }, () => "", (i) => ({ headers: { "user-agent": `visitor${i}` } }), 'ignore_vary = ["...", "user-agent"]'],
  [{ ...MAX_AGE, "set-cookie": "bucket=visitor" }, () => "", undefined, 'drop_set_cookies = ["...", "bucket"]'],
  [{ ...MAX_AGE, "set-cookie": "connect.sid=visitor" }, () => "", undefined, 'drop_set_cookies = ["...", "connect.sid"]'],
  [MAX_AGE, () => "", () => ({ headers: { authorization: "Bearer visitor" } }), 'key_headers = ["...", "authorization"]'],
  [{ "cache-control": "public, max-age=0" }, () => "", undefined, 'force_ttl = "1m"'],
];

test("the hottest URLs and the costliest paths are the whole fleet's, survive an idle shield, and hold no visitor's value", async () => {
  rig.origin.on("/hot", { headers: MAX_AGE, body: "x".repeat(1000) });
  rig.origin.on("/order/*", { headers: { "cache-control": "private" }, delay: 20 });
  await send(30, () => "/hot");
  await send(6, (i) => `/order/${i}?email=visitor${i}`, cookie("theme=#; connect.sid=#; visitor-bare"));
  await top();
  await rig.advance(6000);
  await rig.evictObjects();

  const { scope, totals, hot, costly, advice, timeline } = await top();
  assert.deepEqual([scope, totals.requests, totals.origin_requests], ["fleet", 36, rig.origin.calls.length]);
  assert.deepEqual(hot[0], { url: "www.example.test/hot", requests: 30 });
  assert.partialDeepStrictEqual(costly[0], { path: "www.example.test/order/*", origin_requests: 6, causes: [{ cause: "session", names: ["connect.sid"] }] });
  assert.ok(costly[0].origin_ms >= 6 * 15);
  assert.deepEqual(advice.filter(({ setting }) => setting), []);
  assert.equal(timeline.reduce((sum, step) => sum + step.totals.requests, 0), 36);
  assert.doesNotMatch(JSON.stringify({ hot, costly, advice }), /visitor(\d|-)/);
  assert.equal((await ask(rig, "stats")).spared_bytes, 29_000);
});

test("what looks like a session, or would be a pattern that covers one, is never ignored, and no CSRF token is dropped", async () => {
  await forget();
  const page = rig.origin.page({ headers: { ...MAX_AGE, vary: "Cookie" } });
  const names = ["sid", "PHPSESSID", "csrftoken", "wordpress_logged_in_5d41402abc4b2a76b9719d911017c592", "s*", "*", 'a","sid'];
  for (const name of names) await send(2, () => page.path, cookie(`${name}=#; banner=#`));
  const sets = rig.origin.page({ headers: { ...MAX_AGE, "set-cookie": ["seen=1", "connect.sid=1", "XSRF-TOKEN=1"] } });
  await send(2, () => sets.path);
  await send(2, (i) => `${page.path}?session_id=${i}&access_token=${i}&q=${i}`);
  const { advice, costly } = await top();
  assert.deepEqual([...advice, ...costly.flatMap(({ causes }) => causes)].filter(({ setting }) => setting), []);
  assert.partialDeepStrictEqual(advice, [{ cause: "set-token", names: ["XSRF-TOKEN"] }, { cause: "session", names: ["sid"] }]);
});

test("inspect says what one visitor would get, and why, without sending their headers on", async () => {
  const page = rig.origin.page({ headers: { "cache-control": "max-age=600", vary: "User-Agent" } });
  await rig.fetch(page.path, { headers: { "user-agent": "one" } });
  await rig.settle();
  const inspect = (...headers) => ask(rig, "inspect", { url: page.path, headers }, 1);
  assert.partialDeepStrictEqual(await inspect(" User-Agent:one "), { cached: true, why: "Cached, and fresh." });
  assert.partialDeepStrictEqual(await inspect("User-Agent: two"), { cached: false, causes: [{ cause: "vary", names: ["user-agent"] }] });
  const member = await ask(rig, "inspect", { url: page.path, headers: ["User-Agent: one", "X-Auth-Token: secret"], probe: true });
  assert.partialDeepStrictEqual(member, { cached: false, causes: [{ cause: "session", names: ["x-auth-token"] }] });
  assert.doesNotMatch(JSON.stringify([member, page.calls.map(({ headers }) => headers)]), /secret/);
  assert.match((await admin(rig, "inspect", { url: "/", headers: ["theme=dark"] })).text, /headers.*a header such as/);
});

test("inspect --key describes a value", async () => {
  const { key } = await ask(rig, "doctor", { step: "value", id: "a" }, 1);
  await rig.settle();
  const run = async (name) => (await herdgate(["inspect", "--key", name, "--site", rig.isolates[0].url])).out;
  assert.match(await run(key), /^Cached, and fresh\.[^]*Seen in +shield/);
  assert.match(await run("other"), /^Not cached: nothing is stored\.\n/);
});

test("the first suggestion names the cause, and taking it cures it", async () => {
  const rules = [];
  const visits = [];
  for (const [headers, query, init, expected] of FAULTS) {
    await forget();
    const page = rig.origin.page({ headers });
    const visit = () => send(6, (i) => page.path + query(i), init);
    await visit();
    const [first] = (await top()).advice;
    assert.deepEqual([first.setting, first.paths], [expected, [`www.example.test${page.path}`]]);
    assert.ok(first.risk && page.calls.length === 6);
    rules.push({ path: page.path, ...TOML.parse(first.setting) });
    visits.push({ page, visit, expected });
  }
  const { out } = await herdgate(["top", rig.isolates[0].url]);
  assert.match(out, /6 requests, 6 to the origin[^]*directive: max-age=0[^]*Set: +force_ttl = "1m"\n +Risk: /);

  await rig.redeploy({ settings: { beta: 0, rules } });
  for (const { page, visit, expected } of visits) {
    await visit();
    assert.ok(page.calls.length <= 6 + 2, `${expected} left ${page.calls.length - 6} fetches`);
  }
});

test("hits make no call for top, and with the shield down it says whose figures they are", async () => {
  const page = rig.origin.page({ headers: MAX_AGE });
  await forget();
  await rig.fetch(page.path);
  await rig.settle();
  await rig.resetCounts();
  await Promise.all(range(100, () => rig.fetch(page.path)));
  assert.ok((await rig.counts()).objectCalls <= 3);
  await rig.set({ shield: "fail" });
  const { scope, hot } = await ask(rig, "top");
  assert.ok(scope === "isolate" && hot[0].requests >= 100);
});
