import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { test } from "node:test";
import { built } from "../library/fixtures.js";
import { serveFile } from "../rig/files.js";
import { barrier, sleep, until, useRig } from "../rig/index.js";
import { assertHeaders, fresh, visit } from "./common.js";

const MIB = 1 << 20;
const rig = await useRig({ settings: { beta: 0, max_object: "1MiB" } });
const [isolate] = rig.isolates;
const received = (open) => Buffer.concat(open.chunks).toString();

test("waiters in the leader's isolate get the body as it arrives", async () => {
  const [head, tail] = [barrier(), barrier()];
  const page = rig.origin.page(async ({ response }) => {
    await head.wait();
    response.writeHead(200, fresh().headers).write("first ");
    await tail.wait();
    response.end("second");
  });
  const { requests } = await rig.counts();
  const clients = Array.from({ length: 5 }, () => isolate.open(page.path));
  await until(async () => (await rig.counts()).requests === requests + 5);
  head.open();
  await until(() => clients.every((client) => received(client) === "first "));
  tail.open();
  for (const client of clients) assert.equal((await client.reply).text, "first second");
  assert.equal(page.calls.length, 1);
});

for (const [kind, control] of [["cacheable", "max-age=60"], ["private", "private"]]) {
  test(`a ${kind} body far over the limit, with no length, goes at its client's pace in bounded memory`, async () => {
    const [block, blocks] = [randomBytes(MIB), 96];
    let sent = 0;
    const page = rig.origin.page(async ({ response }) => {
      response.writeHead(200, { "cache-control": control });
      for (; sent < blocks; sent++) if (!response.write(block)) await once(response, "drain");
      response.end();
    });
    const before = await isolate.memory();
    const client = isolate.open(page.path, { paused: true });
    await client.head;
    await until(async () => {
      const earlier = sent;
      await sleep(300);
      return sent === earlier;
    }, "the origin to stall");
    assert.ok(sent < blocks / 2, `the origin sent ${sent} MiB to a client that read nothing`);
    await client.resume();
    const { body, complete } = await client.reply;
    assert.deepEqual([complete, body.length], [true, blocks * MIB]);
    for (let i = 0; i < blocks; i++) assert.ok(body.subarray(i * MIB, (i + 1) * MIB).equals(block), `block ${i}`);
    assert.ok((await isolate.memory()) - before < 2 * MIB);
  });
}

test("a body over the limit keeps its length and is not stored", async () => {
  const page = rig.origin.page(fresh(Buffer.alloc(2 * MIB)));
  for (let i = 0; i < 2; i++) {
    const reply = await visit(rig, page.path);
    assert.deepEqual([reply.headers["content-length"], reply.body.length], [String(2 * MIB), 2 * MIB]);
    assert.equal(reply.cache.detail, "too-large");
  }
});

test("a handler's Content-Length, which the runtime would ignore, never cuts its stream short", async (t) => {
  const handler = await useRig({ bundle: await built("tests/http/handler"), shield: false }, t);
  const tail = barrier();
  const page = handler.origin.page(async ({ response }) => {
    response.writeHead(200, fresh("", { "content-length": 2 }).headers).write("a");
    await tail.wait();
    response.end("b");
  });
  const client = handler.isolates[0].open(page.path);
  await client.head;
  tail.open();
  const { text, complete } = await client.reply;
  assert.deepEqual([text, complete, (await visit(handler, page.path)).text], ["aabb", true, "aabb"]);
});

test("warming a handler's large file asks only the handler, and for no slice", async (t) => {
  const handler = await useRig({ bundle: await built("tests/http/handler"), settings: { max_object: 1000 } }, t);
  const page = handler.origin.page(serveFile({ body: Buffer.alloc(5000) }));
  const warmed = await visit(handler, "/_herdgate/warm", handler.admin, { method: "POST", body: JSON.stringify({ files: [page.path] }) });
  assert.deepEqual([warmed.json().warmed, page.calls.map(({ headers }) => [headers.range, headers["herdgate-loop"]])], [0, [[undefined, undefined]]]);
});

test("a handler's private page is made from all that the visitor sent", async (t) => {
  const handler = await useRig({ bundle: await built("tests/http/handler"), shield: false }, t);
  const page = handler.origin.page(({ headers: { cookie } }) => ({
    body: String(cookie),
    headers: { "cache-control": "private", ...(!cookie && { "set-cookie": "session=new" }) },
  }));
  const { text, headers } = await handler.fetch(page.path, { headers: { cookie: "_ga=1" } });
  assert.deepEqual([text, headers["set-cookie"]], ["_ga=1_ga=1", undefined]);
});

test("each client of an endless event stream has its own, gets events at once, and ends it by leaving", async () => {
  const page = rig.origin.page(({ response, n }) => {
    response.writeHead(200, fresh("", { "content-type": "text/event-stream" }).headers).write(`data: ${n}\n\n`);
  });
  const clients = Array.from({ length: 3 }, () => isolate.open(page.path));
  await until(() => clients.every(received));
  assert.deepEqual(clients.map(received).toSorted(), ["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"]);
  const tick = () => page.calls.forEach(({ response }) => response.write("data: tick\n\n"));
  tick();
  await until(() => clients.every((client) => received(client).endsWith("tick\n\n")));
  for (const client of clients) client.reset();
  await until(() => (tick(), page.calls.every((call) => call.end)), "the origin's streams to close");
});

test("a WebSocket passes through, even on a URL that is cached", async (t) => {
  const page = rig.origin.page(fresh("page"));
  await visit(rig, page.path);
  rig.origin.http.once("upgrade", ({ headers }, socket) => {
    t.after(() => socket.destroy());
    const accept = createHash("sha1").update(`${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`);
    const lines = ["HTTP/1.1 101 Switching Protocols", "Upgrade: websocket", "Connection: Upgrade"];
    lines.push(`Sec-WebSocket-Accept: ${accept.digest("base64")}`, `Sec-WebSocket-Protocol: ${headers["sec-websocket-protocol"]}`);
    socket.write(`${lines.join("\r\n")}\r\n\r\n`);
    // Sends each short frame back, unmasked.
    socket.on("data", (frame) => {
      const payload = frame.subarray(6).map((byte, i) => byte ^ frame[2 + (i % 4)]);
      socket.write(Buffer.from([frame[0], payload.length, ...payload]));
      if (frame[0] === 0x88) socket.end();
    });
  });
  const socket = new WebSocket(`ws://${new URL(isolate.url).host}${page.path}`, "chat");
  await Promise.race([once(socket, "open"), once(socket, "error").then(() => assert.fail("no upgrade"))]);
  assert.equal(socket.protocol, "chat");
  for (const text of ["one", "two"]) {
    socket.send(text);
    assert.equal((await once(socket, "message"))[0].data, text);
  }
  socket.close(4000);
  assert.equal((await once(socket, "close"))[0].code, 4000);
});

test("a large upload reaches the origin whole, with its Content-Length", async () => {
  const page = rig.origin.page({ status: 201 });
  const [body, before] = [randomBytes(48 * MIB), await isolate.memory()];
  assert.equal((await rig.fetch(page.path, { method: "PUT", body })).status, 201);
  assertHeaders(page.calls[0], { "content-length": String(body.length), "transfer-encoding": undefined });
  assert.ok(page.calls[0].body.equals(body));
  assert.ok((await isolate.memory()) - before < 2 * MIB);
});

test("an upload reaches the origin before it has ended", async () => {
  const page = rig.origin.page(({ body }) => ({ body }));
  const upload = request(`${isolate.url}${page.path}`, { method: "POST" });
  const [arrived, answered] = [once(rig.origin.http, "request"), once(upload, "response")];
  await pipeline(async function* () {
    yield "first ";
    await arrived;
    yield "second";
  }, upload);
  assert.equal((await Readable.from((await answered)[0]).toArray()).join(""), "first second");
});

test("an upload with Expect: 100-continue, as curl sends it, gets the final answer", async () => {
  const page = rig.origin.page(({ body }) => ({ status: 201, body }));
  const reply = await rig.fetch(page.path, { method: "POST", headers: { expect: "100-continue" }, body: "file" });
  assert.deepEqual([reply.status, reply.text], [201, "file"]);
});
