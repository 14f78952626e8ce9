import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { until, useRig } from "../rig/index.js";
import { assertAll, hold, testRuntimeIsQuiet, versioned, visit } from "../rig/scenes.js";
import { LONG, ask, everywhere, passLag, range, sitemap } from "./operator.js";

const rig = await useRig({
  isolates: 2,
  dataCentres: 2,
  settings: { beta: 0, origin: { max_concurrency: 1 }, rules: [{ path: "/live/*", bypass: true }] },
});
const site = `http://${rig.options.host}`;

/** Sends `body` and all that follows from it, and adds up the answers. */
async function warm(body, isolate) {
  const total = { warmed: 0, already_cached: 0, failed: [] };
  const bodies = [body];
  for (const next of bodies) {
    const answer = await ask(rig, "warm", next, isolate);
    total.warmed += answer.warmed;
    total.already_cached += answer.already_cached;
    total.failed.push(...answer.failed);
    bodies.push(...answer.next);
  }
  await rig.settle();
  return total;
}

test("a list is warmed for the whole fleet, by resuming within 50 subrequests a call", async (t) => {
  const pages = rig.origin.page(versioned(LONG, { vary: "accept-language" }, { body: "warm" }));
  const files = range(40, (i) => `${pages.path}${i}`);
  await rig.resetCounts();
  assert.deepEqual(await warm({ files }), { warmed: 40, already_cached: 0, failed: [] });
  assertAll(await rig.burst(80, (i) => files[i >> 1]), "warm");
  assert.deepEqual(await warm({ files }), { warmed: 0, already_cached: 40, failed: [] });
  assert.equal(pages.calls.length, 40);

  // The dearest case: a new isolate that finds a purged, varying copy in every tier.
  await ask(rig, "purge", { prefixes: [pages.path] });
  const cold = (await rig.counts()).subrequests;
  await rig.redeploy();
  assert.equal((await warm({ files })).warmed, 40);
  const purged = (await rig.counts()).subrequests;
  t.diagnostic(`at most ${cold} subrequests a call on cold URLs, and ${purged} on purged ones`);
  assert.ok(Math.max(cold, purged) <= 50);
});

test("a call starts no more URLs after a slow one", async () => {
  const pages = rig.origin.page(async (call) => {
    await rig.advance(2000);
    return versioned(LONG)(call);
  });
  const files = range(3, (i) => `${site}${pages.path}${i}`);
  const { warmed, next } = await ask(rig, "warm", { files });
  assert.deepEqual([warmed, next], [1, [{ files: files.slice(1), batch: 3 }]]);
});

for (const soft of [false, true]) {
  test(`warming straight after a ${soft ? "soft" : "hard"} purge through another isolate refills`, async (t) => {
    const page = rig.origin.page(versioned(LONG));
    await rig.freeze(t);
    await everywhere(rig, page.path);
    await ask(rig, "purge", { files: [page.path], soft }, 0);
    assert.equal((await ask(rig, "warm", { files: [page.path] }, 1)).warmed, 1);
    assert.ok(page.calls[1]?.end, "the answer came after the fill");
    await passLag(rig);
    assertAll([await visit(rig, page.path, {}, 1)], "v2");
  });
}

test("a sitemap index is followed through redirects, gzip and bypass rules, on the site's host only", async () => {
  const pages = rig.origin.page(versioned(LONG));
  const urls = (from) => range(5, (i) => `${site}${pages.path}?n=${from + i}&amp;x`);
  const maps = ["/one.xml", "/two.xml.gz", "/moved.xml", "/live/four.txt"].map((path) => site + path);
  rig.origin.on("/index.xml", { body: sitemap([...maps, "http://other.example.test/map.xml"], { index: true }) });
  rig.origin.on("/one.xml", { body: sitemap([...urls(0), "http://other.example.test/page"]) });
  rig.origin.on("/two.xml.gz", { body: gzipSync(sitemap(urls(5))) });
  rig.origin.on("/moved.xml", { status: 301, headers: { location: "/three.xml" } });
  rig.origin.on("/three.xml", { headers: { "content-encoding": "gzip" }, body: gzipSync(sitemap(urls(10))) });
  rig.origin.on("/live/four.txt", { body: `\ufeff${site}${pages.path}?n=15&x\r\n` });

  const { warmed, failed } = await warm({ sitemap: "/index.xml" });
  assert.deepEqual(failed.map(({ url, kind }) => `${kind} ${url}`), [
    "sitemap http://other.example.test/map.xml",
    "page http://other.example.test/page",
  ]);
  assert.equal(warmed, 16);
  assert.deepEqual(new Set(pages.calls.map((call) => call.url)), new Set(range(16, (n) => `${pages.path}?n=${n}&x`)));
});

test("a sitemap's redirect is read from where the sitemap is", async () => {
  const page = rig.origin.page(versioned(LONG));
  rig.origin.on("/maps/sitemap.xml", { status: 301, headers: { location: "sitemap_index.xml" } });
  rig.origin.on("/maps/sitemap_index.xml", { body: sitemap([site + page.path]) });
  assert.deepEqual(await warm({ sitemap: "/maps/sitemap.xml" }), { warmed: 1, already_cached: 0, failed: [] });
});

test("a sitemap's redirect to https keeps its scheme", async () => {
  const { path } = rig.origin.page((call) => ({ status: 301, headers: { location: `https://${rig.options.host}${call.path}` } }));
  const { next } = await ask(rig, "warm", { sitemap: site + path });
  assert.deepEqual(next.map((body) => body.sitemap), [`https://${rig.options.host}${path}`]);
});

test("a sitemap that is not UTF-8 warms the URLs that it spells in ASCII, and no garbled one", async () => {
  const pages = rig.origin.page(versioned(LONG));
  const body = Buffer.from(sitemap(["tea", "caf\u00e9"].map((name) => site + pages.path + name)), "latin1");
  const { failed } = await warm({ sitemap: rig.origin.page({ body }).path });
  assert.deepEqual(pages.calls.map((call) => call.url), [`${pages.path}tea`]);
  assert.deepEqual(failed.map(({ reason }) => reason), ["the sitemap does not spell it in UTF-8"]);
});

test("each failure is reported with its reason, and whether to retry", async () => {
  const cases = [
    ["files", rig.origin.page(versioned("private")), /not cacheable \(private\)/, false],
    ["files", rig.origin.page({ body: "no lifetime" }), /not cacheable \(no-lifetime\)/, false],
    ["files", rig.origin.page({ status: 404 }), /status 404/, false],
    ["files", rig.origin.page({ status: 302, headers: { location: "/" } }), /redirect/, false],
    ["files", rig.origin.page({ status: 503 }), /status 503/, true],
    ["files", { path: "/live/page" }, /bypasses the cache \(rule\)/, false],
    ["files", { path: "/_herdgate/stats" }, /admin route/, false],
    ["sitemap", rig.origin.page({ status: 404 }), /status 404/, false],
    ["sitemap", rig.origin.page({ body: "<!doctype html><html></html>" }), /neither a <urlset>/, false],
    ["sitemap", rig.origin.page({ body: "" }), /empty/, false],
    ["sitemap", rig.origin.page({ body: gzipSync(Buffer.alloc(17 << 20, " ")) }), /over the limit/, false],
    ["sitemap", rig.origin.page({ body: "/a\n".repeat(50_001) }), /more than 50000/, false],
    ["sitemap", rig.origin.page(({ path }) => ({ body: sitemap([site + path], { index: true }) })), /index files/, false],
  ];
  for (const [field, { path }, reason, retry] of cases) {
    const { warmed, failed } = await warm({ [field]: path });
    assert.deepEqual([warmed, failed.length, failed[0].url, failed[0].retry], [0, 1, site + path, retry], `${reason}`);
    assert.match(failed[0].reason, reason);
  }
});

test("a warm-up waits for the origin budget, behind a client that came later", async () => {
  const [first, warmed, wanted] = range(3, () => rig.origin.page(versioned(LONG)));
  const queued = (count) => until(async () => (await ask(rig, "stats")).budget.queued >= count, `${count} queued`);
  await rig.resetCounts();
  const gate = hold(first);
  const holder = rig.fetch(first.path);
  await gate.reached();
  // A warm-up that has queued for two seconds gives way, and is sent again.
  const warming = until(async () => (await ask(rig, "warm", { files: [warmed.path] })).warmed);
  await queued(1);
  const client = rig.fetch(wanted.path);
  await queued(2);
  gate.open();
  await Promise.all([holder, warming, client]);
  assert.deepEqual(rig.origin.calls.map((call) => call.path), [first.path, wanted.path, warmed.path]);
  assert.equal(rig.origin.peak, 1);
});

testRuntimeIsQuiet(rig);
