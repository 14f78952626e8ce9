import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { describe, test } from "node:test";
import { barrier, sleep, until, useRig } from "../rig/index.js";
import { assertAll, hold, inLanes, tally, testRuntimeIsQuiet, versioned, visit } from "../rig/scenes.js";

const PAGE = { headers: { "cache-control": "max-age=60" }, body: "ok" };
const PRIVATE = { headers: { "cache-control": "private" }, body: "ok" };

const gateOf = async (rig) => (await rig.fetch("/_herdgate/stats", { headers: rig.admin })).json().origins.origin;
const queued = (rig, count) => until(async () => (await gateOf(rig)).queued >= count, `${count} to queue`);

describe("max_concurrency = 4 on 12 isolates", async () => {
  const settings = { origin: { max_concurrency: 4 }, rules: [{ path: "/bypass/*", bypass: true }] };
  const rig = await useRig({ isolates: 12, dataCentres: 4, cacheApi: false, settings });

  test("120 cold keys never put a fifth request on the origin, and never leave a slot unused", async () => {
    // The origin answers only in full sets of four, so one unused slot would stall it. The pause
    // gives a fifth request time to show.
    let set;
    const page = rig.origin.page(async ({ n }) => {
      if (n % 4 === 1) set = barrier();
      if (n % 4 === 0) setTimeout(set.open, 5);
      await set.wait();
      return PAGE;
    });
    assertAll(await inLanes(120, 16, (i) => rig.at(i).fetch(page.path + i)), "ok");
    assert.deepEqual([page.calls.length, rig.origin.peak], [120, 4]);
  });

  test("a slot is held until the body has ended", async () => {
    const page = rig.origin.page(({ response }) => {
      response.writeHead(200, PAGE.headers).write("o");
      setTimeout(() => response.end("k"), 100);
    });
    await rig.resetCounts();
    assertAll(await rig.burst(24, (i) => page.path + i), "ok");
    assert.ok(rig.origin.peak <= 4, `${rig.origin.peak} at once`);
  });

  test("100 requests that are bypassed, private, writes, never fresh or set a cookie come four at a time", async () => {
    const answering = (headers, folder) => rig.origin.page({ headers, body: "ok", delay: 20 }, folder);
    const kinds = [
      [answering({}, "/bypass")],
      [answering(PRIVATE.headers)],
      [answering({}), { method: "POST", body: "once" }],
      [answering({ "cache-control": "max-age=0" })],
      [answering({ ...PAGE.headers, "set-cookie": "sid=1" })],
    ];
    await rig.resetCounts();
    assertAll(await rig.burst(100, (i) => kinds[i % 5][0].path, (i) => kinds[i % 5][1]), "ok");
    assert.ok(rig.origin.peak <= 4, `${rig.origin.peak} at once`);
    const writes = kinds[2][0].calls;
    assert.deepEqual(tally(writes, ({ body, headers }) => `${body} ${headers["content-length"]}`), { "once 4": 20 });
  });

  test("no-store answers for one path do not free its other URLs from the limit", async () => {
    const page = rig.origin.page({ headers: { "cache-control": "no-store" }, body: "ok", delay: 20 });
    for (const id of [1, 2, 3]) await rig.fetch(`${page.path}?id=${id}`);
    await rig.resetCounts();
    assertAll(await rig.burst(40, (i) => `${page.path}?id=${i + 10}`), "ok");
    assert.ok(rig.origin.peak <= 4, `${rig.origin.peak} at once`);
  });

  testRuntimeIsQuiet(rig);
});

describe("max_concurrency = 1", async () => {
  const rig = await useRig({ isolates: 4, dataCentres: 4, settings: { origin: { max_concurrency: 1 }, rules: [{ path: "/poll/*", uncapped: true }] } });

  /** Takes the only slot, until the barrier that this gives is opened. */
  async function occupy(isolate = rig.at(0)) {
    const page = rig.origin.page(PAGE);
    const gate = hold(page);
    isolate.open(page.path);
    await gate.reached();
    await rig.resetCounts();
    return gate;
  }

  test("refreshes go before waiting clients", async () => {
    const stale = rig.origin.page(versioned("max-age=60, stale-while-revalidate=600"));
    await visit(rig, stale.path);
    await rig.advance(61_000);
    const gate = await occupy();
    const cold = rig.origin.page(PAGE);
    const reply = rig.fetch(cold.path);
    await queued(rig, 1);
    await rig.fetch(stale.path);
    await queued(rig, 2);
    gate.open();
    assertAll([await reply], "ok");
    assert.deepEqual(rig.origin.calls.map((call) => call.path), [stale.path, cold.path]);
  });

  /** A page gets the only slot, while whatever the test has begun goes on. */
  const assertSlotIsFree = async () => assertAll([await rig.at(1).fetch(rig.origin.page(PAGE).path)], "ok");

  test("a client that reads slowly holds no slot, and nor does an event stream", async () => {
    const large = rig.origin.page({ ...PRIVATE, body: Buffer.alloc(32 << 20) });
    const events = rig.origin.page(({ response }) => {
      response.writeHead(200, { "content-type": "text/event-stream" }).write("data: 1\n\n");
    });
    for (const { path } of [large, events]) {
      const open = rig.at(0).open(path, { paused: true });
      assert.equal((await open.head).statusCode, 200);
      await assertSlotIsFree();
      open.reset();
    }
    for (const { response } of events.calls) response.end();
  });

  for (const [kind, headers] of [["a small body", { "content-length": 4 }], ["a large one", { "content-length": 1 << 20 }], ["one of unknown length", {}]]) {
    test(`a client that is slow to send ${kind} holds no slot, and its write arrives once and whole`, async () => {
      const page = rig.origin.page({ status: 201 });
      const size = headers["content-length"] ?? 4;
      await rig.resetCounts();
      const upload = request(`${rig.at(0).url}${page.path}`, { method: "POST", headers });
      upload.write("ab");
      await until(async () => (await rig.counts()).fetches > 0 || (size === headers["content-length"] && size === 4), "the upload");
      await assertSlotIsFree();
      upload.end(Buffer.alloc(size - 2));
      assert.equal((await once(upload, "response"))[0].resume().statusCode, 201);
      assert.deepEqual(page.calls.map(({ body }) => body.length), [size]);
    });
  }

  test("an upload that has arrived keeps its slot for as long as the origin works on it", async () => {
    const page = rig.origin.page({ status: 201, delay: 1500 });
    rig.origin.resetCounts();
    const replies = await rig.burst(2, page.path, { method: "POST", body: Buffer.alloc(100_000) });
    assert.deepEqual([replies.map(({ status }) => status), page.calls.map(({ body }) => body.length)], [[201, 201], [100_000, 100_000]]);
    assert.equal(rig.origin.peak, 1);
  });

  test("nor does a WebSocket, or a long poll under an uncapped rule", async () => {
    const upgraded = once(rig.origin.http, "upgrade");
    const client = new WebSocket(`ws://${new URL(rig.at(0).url).host}/socket`);
    const [{ headers }, socket] = await upgraded;
    const accept = createHash("sha1").update(`${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest("base64");
    socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
    await once(client, "open");
    const poll = rig.origin.page(PRIVATE, "/poll");
    const gate = hold(poll);
    const polls = rig.burst(4, (i) => `${poll.path}?t=${i}`);
    await gate.reached(4);
    await assertSlotIsFree();
    gate.open();
    assertAll(await polls, "ok");
    socket.end(Buffer.from([0x88, 0]));
    await once(client, "close");
  });

  test("every ending of a fill gives its slot back", async () => {
    const endings = [{ status: 500 }, versioned("private"), { status: 404 }, ({ response }) => void response.destroy()];
    for (const script of endings) {
      await rig.fetch(rig.origin.page(script).path);
      assertAll([await rig.at(1).fetch(rig.origin.page(PAGE).path)], "ok");
    }
  });

  testRuntimeIsQuiet(rig);

  test("the slot of a killed isolate comes back", async () => {
    const doomed = rig.isolates[3];
    const gate = await occupy(doomed);
    await doomed.kill();
    gate.open();
    const page = rig.origin.page(PAGE);
    await until(async () => (await rig.fetch(page.path)).status === 200, "a fill to get the slot");
  });
});

test("those who get no slot in time get stale, or a 503 with Retry-After", async (t) => {
  // The first fill is the only one that this rate allows.
  const rig = await useRig({ isolates: 4, dataCentres: 4, settings: { origin: { max_rate: 0.001 } } }, t);
  const stale = rig.origin.page(versioned("max-age=60"));
  await visit(rig, stale.path);
  await rig.advance(61_000);

  const cold = rig.origin.page(PAGE);
  const [old, refused] = await Promise.all([rig.fetch(stale.path), rig.burst(40, (i) => cold.path + i)]);
  assertAll([old], "v1");
  const outcome = ({ status, cache, headers }) => `${status} ${cache.detail} ${Number(headers["retry-after"]) >= 1}`;
  assert.deepEqual(tally(refused, outcome), { "503 over-budget true": 40 });
  assert.equal(cold.calls.length, 0);
});

test("an API that allows 60 calls a minute and says private never gets more, even after its gate has slept", async (t) => {
  const rig = await useRig({ isolates: 4, dataCentres: 4, settings: { origin: { max_rate: "60/min" } } }, t);
  const api = rig.origin.page(PRIVATE);
  const statuses = async (count) => tally(await inLanes(count, 6, (i) => rig.at(i).fetch(api.path + i)), ({ status }) => status);
  assert.deepEqual(await statuses(90), { 200: 60, 503: 30 });
  await rig.settle();
  await rig.evictObjects("gate");
  await rig.advance(20_000);
  assert.deepEqual(await statuses(5), { 503: 5 });
  await rig.advance(45_000);
  assert.deepEqual(await statuses(5), { 200: 5 });
  assert.equal(api.calls.length, 65);
});

describe("with no limit set", async () => {
  const rig = await useRig({ isolates: 4, dataCentres: 2 });
  const signedIn = (i) => ({ headers: { cookie: `sid=${i}`, "cf-connecting-ip": `192.0.2.${i % 250}` } });

  test("private pages and writes make no call to the gate while the origin is well", async () => {
    const page = rig.origin.page(PRIVATE);
    await rig.resetCounts();
    const replies = await inLanes(100, 2, (i) => rig.at(i).fetch(page.path, { ...signedIn(i), method: i % 4 ? "GET" : "POST" }));
    assertAll(replies, "ok");
    assert.equal((await rig.counts()).byPath["/admit"], undefined);
  });

  test("a shop that fails above 10 at once gets a limit near that, which lifts when the crowd has gone", async (t) => {
    let busy = 0;
    const cart = rig.origin.page(async () => {
      if (busy >= 10) return { status: 503 };
      busy += 1;
      await sleep(200);
      busy -= 1;
      return PRIVATE;
    }, "/cart");
    const statuses = [];
    const servesMost = () => statuses.length > 200 && statuses.slice(-100).filter((status) => status === 200).length >= 85;
    await Promise.all(
      Array.from({ length: 40 }, async (_, i) => {
        while (!servesMost() && statuses.length < 5000) statuses.push((await rig.at(i).fetch(cart.path, signedIn(i))).status);
      }),
    );
    const { limit } = await gateOf(rig);
    t.diagnostic(`a limit of ${limit} after ${JSON.stringify(tally(statuses, String))}`);
    assert.ok(statuses.length < 5000 && limit >= 3 && limit <= 24);
    await rig.settle();
    await rig.advance(7000);
    assert.equal((await gateOf(rig)).limit, null);
  });

  testRuntimeIsQuiet(rig);
});
