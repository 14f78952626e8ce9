// Origin scripts and assertions that many tests share.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { barrier, useRig } from "./index.js";

/** A script whose bodies are "v1", "v2" and so on. */
export const versioned = (cacheControl, headers = {}, rest = {}) => (call) => ({
  headers: { ...(cacheControl && { "cache-control": cacheControl }), ...headers },
  body: `v${call.n}`,
  ...rest,
});

/** Makes a route's calls wait at the barrier that this returns. */
export function hold(route) {
  const gate = barrier();
  const { script } = route;
  route.script = async (call) => {
    await gate.wait();
    return typeof script === "function" ? script(call) : script;
  };
  return gate;
}

/** The replies to `count` requests that were all inside the fleet before the origin answered. */
export async function stampede(rig, route, count, init) {
  const gate = hold(route);
  const { replies } = await rig.crowd(count, route.path, init);
  gate.open();
  return replies;
}

/** How many items give each value, as `{ value: count }`. */
export function tally(items, valueOf) {
  const groups = Object.entries(Object.groupBy(items, valueOf));
  return Object.fromEntries(groups.map(([value, group]) => [value, group.length]));
}

export function assertAll(replies, text, status = 200) {
  const seen = tally(replies, (reply) => `${reply.status} ${reply.complete ? reply.text : "(cut off)"}`);
  assert.deepEqual(seen, { [`${status} ${text}`]: replies.length });
}

/** Fetches in turn, letting background work end after each, and gives the bodies. */
export async function bodies(rig, path, inits) {
  const texts = [];
  for (const init of inits) {
    texts.push((await rig.fetch(path, init)).text);
    await rig.settle();
  }
  return texts;
}

/** One request whose background work has ended. */
export async function visit(rig, path, init, isolate = 0) {
  const reply = await rig.isolates[isolate].fetch(path, init);
  await rig.settle();
  return reply;
}

/** `count` calls of `send(i)`, `width` at a time. */
export async function inLanes(count, width, send) {
  const results = [];
  let next = 0;
  const lane = async () => {
    while (next < count) {
      const i = next++;
      results[i] = await send(i);
    }
  };
  await Promise.all(Array.from({ length: width }, lane));
  return results;
}

const RUNTIME_FAULT = /panicked|RuntimeError|had hung|different request|waitUntil|Uncaught/i;

/** The last test of a suite. */
export function testRuntimeIsQuiet(rig) {
  test("nothing panicked, hung, leaked or crossed between requests", async () => {
    await rig.settle();
    assert.deepEqual(rig.logs.filter(({ message }) => RUNTIME_FAULT.test(message)), []);
  });
}

/** Declares the same tests for one isolate with no shield and for a small fleet with one. */
export function withAndWithoutShield(options, declare) {
  const modes = {
    "one isolate, no shield": { shield: false },
    "a fleet with the shield": { isolates: 4, dataCentres: 2 },
  };
  for (const [name, mode] of Object.entries(modes)) {
    describe(name, async () => {
      const rig = await useRig({ ...mode, ...options });
      declare(rig);
      testRuntimeIsQuiet(rig);
    });
  }
}
