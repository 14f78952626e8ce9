// Bodies over `max_object`, in slices of an eighth of their real size. tests/real-sites/files.js has them at full size.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { serveFile } from "../rig/files.js";
import { barrier, until, useRig } from "../rig/index.js";
import { testRuntimeIsQuiet, visit } from "../rig/scenes.js";

const SLICE = 512 << 10;
const body = randomBytes(5 * SLICE + 1234);
const settings = { max_object: SLICE, beta: 0, rules: [{ path: "/static/*", zone_cache: true }] };
const rig = await useRig({ isolates: 2, dataCentres: 2, via: "zone", patient: true, settings });
const ranges = (page) => page.calls.map(({ headers }) => headers.range).filter(Boolean);
const received = (call) => call.chunks.reduce((sum, chunk) => sum + chunk.length, 0);

test("a crowd with sessions downloads a file for one fetch of each slice, made by the shards", async () => {
  const page = rig.origin.page(serveFile({ body, headers: { "cache-control": "public, max-age=600" } }));
  await rig.resetCounts();
  for (const reply of await rig.burst(12, page.path, (i) => ({ headers: { cookie: `sid=${i}` } }))) {
    assert.deepEqual([reply.status, reply.headers["content-length"], reply.body.equals(body)], [200, String(body.length), true]);
  }
  await rig.settle();
  assert.deepEqual([page.calls.length, new Set(ranges(page)).size, (await rig.counts()).objectFetches], [7, 6, 6]);
});

test("ranges, HEAD and a later download come from the same slices, and then from the data centre", async () => {
  const page = rig.origin.page(serveFile({ body }));
  const head = await rig.fetch(page.path, { method: "HEAD" });
  assert.deepEqual([head.status, head.headers["content-length"], ranges(page)], [200, String(body.length), []]);
  const cases = [["-10", body.length - 10, body.length], [`${SLICE - 5}-${3 * SLICE + 4}`, SLICE - 5, 3 * SLICE + 5], ["7-", 7, body.length], ["0-", 0, body.length]];
  for (const [range, start, end] of cases) {
    const reply = await visit(rig, page.path, { headers: { range: `bytes=${range}`, "if-range": '"1"' } });
    assert.deepEqual([reply.status, reply.headers["content-range"]], [206, `bytes ${start}-${end - 1}/${body.length}`]);
    assert.ok(reply.body.equals(body.subarray(start, end)), range);
  }
  await rig.resetCounts();
  assert.ok((await visit(rig, page.path)).body.equals(body));
  assert.deepEqual([page.calls.length, (await rig.counts()).byPath["/acquire"]], [7, undefined]);
});

test("an assembler reads its data centre's slices for every download, not only its first", async (t) => {
  const own = await useRig({ patient: true, settings: { max_object: 1000, beta: 0 } }, t);
  const page = own.origin.page(serveFile({ body: Buffer.alloc(8000) }));
  await visit(own, page.path);
  await own.resetCounts();
  // One of the 64 assemblers then gets three, which together take more calls to the Cache API than one request may make.
  for (let i = 0; i < 129; i++) await own.fetch(page.path);
  const { byPath } = await own.counts();
  assert.deepEqual([byPath["/assemble"], byPath["/acquire"]], [129, undefined]);
});

test("a cold seek is answered from the one fetch that also finds the file, with a session or not", async () => {
  for (const headers of [{}, { cookie: "sid=1" }]) {
    const page = rig.origin.page(serveFile({ body, headers: { "cache-control": "public, max-age=600" } }));
    const start = 3 * SLICE + 5;
    const sought = await visit(rig, page.path, { headers: { ...headers, range: `bytes=${start}-${4 * SLICE - 1}` } });
    assert.deepEqual([sought.status, sought.headers["content-range"]], [206, `bytes ${start}-${4 * SLICE - 1}/${body.length}`]);
    assert.ok(sought.body.equals(body.subarray(start, 4 * SLICE)));
    assert.deepEqual(page.calls.map((call) => call.headers.range), [`bytes=${start}-${4 * SLICE - 1}`]);
    assert.ok((await visit(rig, page.path, {}, 1)).body.equals(body));
    assert.equal(page.calls.length, 7);
  }
});

test("a page that is on its way outlasts a crash of its shard, for one more fetch", async (t) => {
  const own = await useRig({ isolates: 2 }, t);
  const rest = barrier();
  const page = own.origin.page(async ({ response }) => {
    response.writeHead(200, { "cache-control": "max-age=600" }).write("The first half, ");
    await rest.wait();
    response.end("and the second.");
  });
  const clients = [0, 0, 1, 1].map((isolate) => own.at(isolate).open(page.path));
  await until(() => clients.every(received));
  await own.restartObjects();
  await until(() => page.calls.length === 2);
  rest.open();
  for (const { reply } of clients) assert.equal((await reply).text, "The first half, and the second.");
  assert.equal(page.calls.length, 2);
});

test("a compressed file is sliced as it is, and decoded for a client that cannot do that", async () => {
  const packed = gzipSync(body, { level: 1 });
  const page = rig.origin.page(serveFile({ body: packed, headers: { "content-encoding": "gzip" } }));
  assert.ok((await rig.fetch(page.path, { headers: { "accept-encoding": "gzip" } })).body.equals(packed));
  assert.ok((await rig.fetch(page.path)).body.equals(body));
  assert.equal(page.calls.length, 7);
});

test("a file that changes midway breaks off, and the next download is the new file", async () => {
  const [file, changed] = [{ body }, barrier()];
  const page = rig.origin.page(async (call) => {
    if (call.headers.range && !call.headers.range.startsWith("bytes=0-")) await changed.wait();
    return serveFile(file)(call);
  });
  const client = rig.at(0).open(page.path);
  await until(() => received(client) === SLICE);
  Object.assign(file, { body: Buffer.from(body).reverse(), etag: '"2"' });
  changed.open();
  const broken = await client.reply;
  assert.ok(!broken.complete && broken.body.equals(body.subarray(0, SLICE)));
  const resumed = await rig.fetch(page.path, { headers: { range: `bytes=${SLICE}-`, "if-range": broken.headers.etag } });
  assert.ok(resumed.status === 200 && resumed.body.equals(file.body));
});

test("a file arrives whole from servers that take turns, and each give it a validator of their own", async () => {
  // The first server has the head and the first slice, so that the response begins.
  const server = ({ headers, n }) => (/^bytes=[1-9]/.test(headers.range) ? n % 3 : 0);
  const page = rig.origin.page((call) => serveFile({ body, etag: `"server-${server(call)}"` })(call));
  for (const isolate of [0, 1, 0]) assert.ok((await visit(rig, page.path, {}, isolate)).body.equals(body));
});

test("a slice that breaks off is tried again, and never followed by the next", async (t) => {
  const [own, end] = [await useRig({ settings }, t), barrier()];
  const page = own.origin.page(async (call) => {
    if (!call.headers.range?.startsWith(`bytes=${SLICE}-`)) return serveFile({ body })(call);
    const range = `bytes ${SLICE}-${2 * SLICE - 1}/${body.length}`;
    // With no length, the end of the connection looks like the end of the body.
    call.response.writeHead(206, { "cache-control": "max-age=600", etag: '"1"', "content-range": range });
    call.response.write(body.subarray(SLICE, SLICE + 300_000));
    await end.wait();
    call.response.end();
  });
  const client = own.at(0).open(page.path);
  await until(() => received(client) > SLICE);
  end.open();
  const reply = await client.reply;
  assert.ok(!reply.complete && reply.body.equals(body.subarray(0, reply.body.length)));
  assert.equal(ranges(page).filter((range) => range.startsWith(`bytes=${SLICE}-`)).length, 4);
});

test("a long download from across the world costs its isolate one slice, and an object in its region the rest", async (t) => {
  const far = await useRig({ isolates: 2, regions: ["oc", "weur"], originRegion: "enam", distance: 10, settings: { ...settings, shield: { location: "enam" } } }, t);
  const long = randomBytes(30 * SLICE + 77);
  const page = far.origin.page(serveFile({ body: long }));
  assert.ok((await visit(far, page.path)).body.equals(long));
  const assemblers = Object.entries((await far.objects()).regions).filter(([name]) => name.startsWith("assembler/"));
  assert.deepEqual([assemblers.map(([, region]) => region), (await far.counts()).byPath["/assemble"]], [["oc"], 1]);
  const { calls } = await far.isolates[0].control("report");
  const acquired = Object.entries(calls).reduce((sum, [call, n]) => sum + (call.includes("/acquire") ? n : 0), 0);
  assert.equal(acquired, 2, "the head and one slice");
  const resumed = await visit(far, page.path, { headers: { range: `bytes=${SLICE + 9}-${29 * SLICE}` } }, 1);
  assert.ok(resumed.body.equals(long.subarray(SLICE + 9, 29 * SLICE + 1)));
  assert.deepEqual([page.calls.length, new Set(ranges(page)).size], [32, 31]);
});

test("with no assembler to be had, an isolate reads two slices and takes the rest as one range", async (t) => {
  const long = randomBytes(15 * SLICE);
  for (const trouble of [{ objectFetch: "fail" }, { objects: { "assembler/*": "fail" } }, { shield: "fail" }]) {
    const own = await useRig({ settings }, t);
    const page = own.origin.page(serveFile({ body: long }));
    await own.set(trouble);
    assert.ok((await visit(own, page.path)).body.equals(long));
    const wanted = [[0, 1], [1, 2], [2, 15]].map(([from, to]) => `bytes=${from * SLICE}-${to * SLICE - 1}`);
    assert.deepEqual(ranges(page).toSorted(), wanted.toSorted());
  }
});

test("slices that isolates had to fetch neither fool an assembler nor keep it from the file", async (t) => {
  const own = await useRig({ settings }, t);
  const page = own.origin.page(serveFile({ body }));
  const seek = (slice) => visit(own, page.path, { headers: { range: `bytes=${slice * SLICE}-${(slice + 1) * SLICE - 1}` } });
  await own.set({ objectFetch: "fail" });
  await own.fetch(page.path, { method: "HEAD" });
  await seek(3);
  for (const _ of [1, 2]) assert.ok((await visit(own, page.path)).body.equals(body));
  assert.ok((await seek(4)).body.equals(body.subarray(4 * SLICE, 5 * SLICE)));
  await own.set({ objectFetch: "ok" });
  await own.advance(61_000);
  await visit(own, page.path);
  const fetches = page.calls.length;
  assert.ok((await visit(own, page.path)).body.equals(body));
  assert.equal(page.calls.length, fetches);
});

test("on a zone, that rest is left to the zone's cache, unless it is personal or the zone has another edition", async (t) => {
  const own = await useRig({ via: "zone", shield: false, settings }, t);
  const file = { body, headers: { "cache-control": "public, max-age=600" } };
  const older = { ...file, body: Buffer.alloc(body.length + 1), etag: '"0"' };
  const isZoned = (call) => call.headers["x-uses-zone-cache"] === "true";
  for (const [headers, zoned, expected] of [[{}, file, [true]], [{ cookie: "sid=1" }, file, [false]], [{}, older, [true, false]]]) {
    const page = own.origin.page((call) => serveFile(isZoned(call) ? zoned : file)(call), "/__zone");
    assert.ok((await visit(own, page.path, { headers })).body.equals(body));
    assert.deepEqual(page.calls.map(isZoned), [false, false, false, ...expected]);
  }
});

test("a download is whole if objects have lost their way to the origin since they stored its first slice", async (t) => {
  const own = await useRig({ settings }, t);
  const page = own.origin.page(serveFile({ body }));
  await visit(own, page.path, { headers: { range: `bytes=0-${SLICE - 1}` } });
  await own.set({ objectFetch: "fail" });
  assert.ok((await own.fetch(page.path)).body.equals(body));
});

for (const status of [403, 508, 530]) {
  test(`and so it is if objects then get a ${status}`, async (t) => {
    const own = await useRig({ settings }, t);
    const visitor = { "cf-connecting-ip": "192.0.2.1" };
    const page = own.origin.page(serveFile({ body }));
    await visit(own, page.path, { headers: { ...visitor, range: `bytes=0-${SLICE - 1}` } });
    // Only an object sends this header.
    page.script = (call) => (call.headers["x-real-ip"] ? { status } : serveFile({ body })(call));
    assert.ok((await own.fetch(page.path, { headers: visitor })).body.equals(body));
    assert.ok(page.calls.slice(2).some((call) => call.headers["x-real-ip"]));
  });
}

test("a client that leaves ends its download, before an assembler has taken it over or after", async () => {
  for (const slices of [0, 20]) {
    const page = rig.origin.page(serveFile({ body: Buffer.alloc(200 * SLICE) }));
    const client = rig.at(0).open(page.path, { paused: slices === 0 });
    await client.head;
    await until(() => received(client) >= slices * SLICE);
    client.reset();
    await rig.settle();
    assert.ok(page.calls.length < slices + 40, `${page.calls.length} fetches`);
    assert.equal((await rig.objects()).timers, 0);
  }
});

test("so does one that leaves before the response has begun", async () => {
  const slices = barrier();
  const page = rig.origin.page(async (call) => (call.headers.range && (await slices.wait()), serveFile({ body })(call)));
  const client = rig.at(0).open(page.path);
  await slices.reached();
  client.reset();
  await client.reply;
  await rig.isolates[0].isIdle();
  slices.open();
  await until(() => rig.isolates[0].isIdle(), "the download to end", 29_000);
});

test("warming a file fills its slices, and inspect describes the whole of it", async () => {
  const page = rig.origin.page(serveFile({ body }));
  const warmed = await visit(rig, "/_herdgate/warm", { method: "POST", headers: rig.admin, body: JSON.stringify({ files: [page.path] }) });
  assert.deepEqual([warmed.json().warmed, page.calls.length], [1, 7]);
  const { variants, origin } = (await rig.fetch(`/_herdgate/inspect?probe&url=${page.path}`, { headers: rig.admin })).json();
  assert.deepEqual([variants[0].status, variants[0].bytes, origin.cacheable], [200, body.length, true]);
});

test("a service binding's file is sliced, keeps its length, and goes on through an assembler", async (t) => {
  const bound = await useRig({ isolates: 2, via: "service", settings }, t);
  const page = bound.origin.page(serveFile({ body }));
  for (const reply of await bound.burst(4, page.path)) assert.ok(reply.body.equals(body) && reply.headers["content-length"]);
  assert.equal(page.calls.length, 7);
  await bound.resetCounts();
  const long = randomBytes(20 * SLICE);
  const release = bound.origin.page(serveFile({ body: long }));
  for (const reply of await bound.burst(2, release.path)) assert.ok(reply.body.equals(long));
  assert.deepEqual([release.calls.length, (await bound.counts()).byPath["/assemble"]], [21, 2]);
});

/** Whether a request went through the zone's cache. The answer states no lifetime. */
const usesZone = async (path, init, isolate) => (await visit(rig, path, init, isolate)).json().cacheLevel !== "bypass";

test("what has no lifetime is left to the zone's cache for two hours, unless the request is personal", async () => {
  assert.deepEqual([await usesZone("/__cf"), await usesZone("/__cf"), await usesZone("/__cf", {}, 1)], [false, true, true]);
  for (const headers of [{ cookie: "sid=1" }, { "x-api-key": "1" }]) assert.equal(await usesZone("/__cf", { headers }), false);
  await rig.advance(3_600_000);
  assert.equal(await usesZone("/__cf"), true);
  await rig.advance(3_600_000);
  assert.equal(await usesZone("/__cf"), false);
});

test("a file that was missing for a moment is not left to the zone", async () => {
  const page = rig.origin.page({ status: 404 });
  await visit(rig, page.path);
  page.script = { headers: { "cache-control": "max-age=600", "cf-cache-status": "MISS" } };
  await rig.advance(31_000);
  assert.equal((await visit(rig, page.path)).cache.stored, true);
});

test("a page that gains a lifetime is taken back from the zone, but not for one that the zone has added", async () => {
  const page = rig.origin.page({});
  await visit(rig, page.path);
  const answers = async (headers) => {
    page.script = { headers: { "cache-control": "max-age=600", ...headers } };
    return [(await visit(rig, page.path)).cache.detail, (await visit(rig, page.path)).cache.stored];
  };
  assert.deepEqual(await answers({ "cf-cache-status": "HIT" }), ["no-lifetime", undefined]);
  assert.deepEqual(await answers({ "cf-cache-status": "DYNAMIC" }), ["marker", true]);
});

test("zone_cache leaves every request to the zone, and so does a body that is too large", async () => {
  const ruled = await visit(rig, "/static/__cf", { headers: { cookie: "sid=1" } });
  assert.deepEqual([ruled.cache.fwd, ruled.cache.detail, ruled.json().cacheLevel], ["bypass", "zone-cache", undefined]);
  const large = `/__cf?pad=${SLICE}`;
  assert.deepEqual([await usesZone(large), await usesZone(large)], [false, true]);
  // The zone's cache ignores `Vary: Cookie`.
  const [own, member] = [`${large}&vary=cookie`, { headers: { cookie: "sid=1" } }];
  assert.deepEqual([await usesZone(own, member), await usesZone(own, member)], [false, false]);
});

testRuntimeIsQuiet(rig);
