import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { useRig } from "../rig/index.js";
import { TEXT, assertHeaders, encode, fresh, ranged, visit } from "./common.js";

const rig = await useRig({ settings: { beta: 0, max_object: "64KiB" } });
const MODIFIED = "Wed, 01 Jan 2020 00:00:00 GMT";

test("single ranges come from the stored body", async () => {
  const page = rig.origin.page(fresh("0123456789", { etag: '"v1"', "last-modified": MODIFIED }));
  const whole = [200, undefined, "0123456789"];
  for (const [headers, expected] of [
    [{ range: "bytes=0-0" }, [206, "bytes 0-0/10", "0"]],
    [{ range: "bytes=7-" }, [206, "bytes 7-9/10", "789"]],
    [{ range: "bytes=-2" }, [206, "bytes 8-9/10", "89"]],
    [{ range: "bytes=8-99" }, [206, "bytes 8-9/10", "89"]],
    [{ range: "bytes=10-" }, [416, "bytes */10", ""]],
    [{ range: "bytes=0-1,4-5" }, whole],
    [{ range: "bytes=5-2" }, whole],
    [{ range: "bytes=1-2", "if-range": '"v1"' }, [206, "bytes 1-2/10", "12"]],
    [{ range: "bytes=1-2", "if-range": MODIFIED }, [206, "bytes 1-2/10", "12"]],
    [{ range: "bytes=1-2", "if-range": '"v0"' }, whole],
    [{ range: "bytes=1-2", "if-range": 'W/"v1"' }, whole],
    [{}, whole],
  ]) {
    const reply = await rig.fetch(page.path, { headers });
    assert.deepEqual([reply.status, reply.headers["content-range"], reply.text], expected, JSON.stringify(headers));
  }
  assert.equal(page.calls.length, 1);
});

for (const [kind, extra] of [["with a length", {}], ["with no length", { "transfer-encoding": "chunked" }]]) {
  test(`seeking in a video over max_object ${kind} asks the origin for ranges`, async () => {
    const video = randomBytes(1 << 20);
    const page = rig.origin.page(ranged(video, extra));
    const starts = [900_000, 0, 500_000];
    for (const start of starts) {
      const reply = await visit(rig, page.path, { range: `bytes=${start}-${start + 999}` });
      assert.equal(reply.status, 206);
      assert.deepEqual(reply.body, video.subarray(start, start + 1000));
    }
    // One fill finds out that it is too large.
    const ranges = starts.map((start) => `bytes=${start}-${start + 999}`);
    assert.deepEqual(page.calls.map((call) => call.headers.range), [ranges[0], ...ranges]);
    assert.ok((await visit(rig, page.path)).body.equals(video));
  });
}

test("a range of a compressed entry counts the bytes of the coding that the client gets", async () => {
  const packed = encode.gzip(TEXT);
  const page = rig.origin.page(fresh(packed, { "content-encoding": "gzip", etag: '"a"' }));
  const encoded = await visit(rig, page.path, { range: "bytes=4-8", "accept-encoding": "gzip" });
  assertHeaders(encoded, { "content-encoding": "gzip", "content-range": `bytes 4-8/${packed.length}` });
  assert.deepEqual(encoded.body, packed.subarray(4, 9));
  const decoded = await visit(rig, page.path, { range: "bytes=4-8" });
  assert.deepEqual([decoded.status, decoded.text, page.calls.length], [206, "quick", 1]);
  assertHeaders(decoded, {
    "content-range": `bytes 4-8/${TEXT.length}`, "content-encoding": undefined, etag: 'W/"a"', vary: "Accept-Encoding",
  });
});

test("a range of an entry that decodes to over 1 MiB is left to the origin", async () => {
  const packed = fresh(encode.gzip(Buffer.alloc(8 << 20)), { "content-encoding": "gzip" });
  const plain = ranged(Buffer.from(TEXT));
  const page = rig.origin.page((call) => (call.headers.range ? plain(call) : packed));
  const reply = await visit(rig, page.path, { range: "bytes=4-8" });
  assert.deepEqual([reply.status, reply.text, reply.cache.detail], [206, "quick", "range"]);
});

test("an API that pages with another range unit gets the header, stored or not", async () => {
  const page = rig.origin.page(({ headers }) => fresh(headers.range ?? "everything"));
  for (const range of ["items=0-9", undefined, "10-19"]) {
    assert.equal((await visit(rig, page.path, range && { range })).text, range ?? "everything");
  }
  assert.equal(page.calls.length, 3);
});

test("a resumed download of a file that has changed is refused by the origin", async () => {
  const page = rig.origin.page((call) => (call.headers["if-match"] ? { status: 412 } : fresh("new", { etag: '"v2"' })));
  await visit(rig, page.path);
  assert.equal((await visit(rig, page.path, { range: "bytes=1-", "if-match": '"v1"' })).status, 412);
});
