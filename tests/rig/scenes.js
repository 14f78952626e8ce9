// Origin scripts and assertions that many tests share.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { barrier, sleep, useRig } from "./index.js";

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

/** Resolves when a fill is held at `gate`, and every other isolate waits for it in the shield. */
export async function gathered(rig, gate) {
  await gate.reached();
  if (rig.options.shield) await rig.waiting(rig.isolates.length - 1, "/acquire");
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

/**
 * Steady traffic for the test `t`. The clock moves in steps of 100 ms, each once its requests are
 * answered and `ready()` has resolved, so a busy machine changes nothing.
 */
export async function traffic(t, rig, { perSecond, seconds, ready }, send) {
  await rig.freeze(t);
  const replies = [];
  for (let step = 1; step <= seconds * 10; step++) {
    const first = replies.length;
    while (replies.length < (step * perSecond) / 10) replies.push(send(replies.length));
    // A request may itself be waiting for the clock.
    await Promise.race([Promise.all(replies.slice(first)), sleep(2000, null, { ref: false })]);
    await ready?.();
    await rig.advance(100);
  }
  await rig.advance(1000);
  return Promise.all(replies);
}

/** Resolves `ms` later by the rig's clock. */
export async function elapse(rig, ms) {
  const end = rig.now() + ms;
  while (rig.now() < end) await sleep(2, null, { ref: false });
}

// The runtime also logs as uncaught the error that cuts a response short when its origin broke off.
const RUNTIME_FAULT = /panicked|rehearsal|RuntimeError|had hung|different request|waitUntil|Uncaught(?!.*Error: (the origin |Network connection lost))/i;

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
    // No purge has to travel, and patience would stretch the second for which its own gate stays awake.
    "one isolate, no shield": { shield: false, patient: false },
    "a fleet with the shield": { isolates: 4, dataCentres: 2 },
  };
  for (const [name, mode] of Object.entries(modes)) {
    describe(name, async () => {
      const rig = await useRig({ ...options, ...mode });
      declare(rig);
      testRuntimeIsQuiet(rig);
    });
  }
}
