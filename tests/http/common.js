// What the HTTP tests share.

import assert from "node:assert/strict";
import { brotliCompressSync, brotliDecompressSync, deflateSync, gunzipSync, gzipSync, inflateSync } from "node:zlib";
import { visit as visitWith } from "../rig/scenes.js";

export const TEXT = "The quick brown fox jumps over the lazy dog. ".repeat(200);
export const encode = { gzip: gzipSync, br: brotliCompressSync, deflate: deflateSync };
const decode = { gzip: gunzipSync, br: brotliDecompressSync, deflate: inflateSync };

/** An answer that may be cached for a minute. */
export const fresh = (body, headers) => ({ headers: { "cache-control": "max-age=60", ...headers }, body });

/** A reply's body, decoded as its `Content-Encoding` says. */
export function asLabelled({ headers, body }) {
  const coding = headers["content-encoding"];
  return (coding ? decode[coding](body) : body).toString();
}

/** Asserts the values of some headers; `undefined` asserts that one is absent. */
export function assertHeaders({ headers }, expected, message) {
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((name) => [name, headers[name]])), expected, message);
}

/** The rig's `visit`, with the headers first, since most of these tests send nothing else. */
export const visit = (rig, path, headers, init) => visitWith(rig, path, { headers, ...init });

/** A leader, then others once its fetch is at the origin, which `gate` holds until all have arrived. */
export async function herd(rig, page, gate, first, others) {
  const leader = rig.fetch(page.path, first);
  await gate.reached();
  const crowd = await rig.crowd(others.length, page.path, (i) => others[i]);
  gate.open();
  return [await leader, ...(await crowd.replies)];
}

/** An origin script that serves `file` as a web server does, with single ranges. */
export function ranged(file, headers) {
  return (call) => {
    const [, first, last] = /^bytes=(\d+)-(\d+)$/.exec(call.headers.range ?? "") ?? [];
    if (!first) return fresh(file, headers);
    const range = { "content-range": `bytes ${first}-${last}/${file.length}`, ...headers };
    return { status: 206, ...fresh(file.subarray(Number(first), Number(last) + 1), range) };
  };
}
