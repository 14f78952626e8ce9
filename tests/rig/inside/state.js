// What the rig knows and controls in one isolate.

import { AsyncLocalStorage } from "node:async_hooks";

export const realNow = Date.now;
export const realSetTimeout = setTimeout.bind(globalThis);

export const switches = { offset: 0, frozenAt: null, dead: false, kv: "ok", cacheApi: "ok", shield: "ok" };
export const tally = { counts: {}, calls: {}, subrequests: 0 };
export const currentRequest = new AsyncLocalStorage();

/** Work under way, as `{ object, path }`. A handler that was cancelled never ends, which is how a leak shows. */
const tasks = new Set();

/** The work that can still end: that of a crashed object cannot, even if it began after the crash. */
export const busy = () => [...tasks].filter(({ object }) => !object?.crashed);

export function count(name, by = 1, table = tally.counts) {
  table[name] = (table[name] ?? 0) + by;
}

export function track(result, path) {
  if (result instanceof Promise) {
    const task = { object: currentRequest.getStore()?.object, path };
    const done = () => tasks.delete(task);
    tasks.add(task);
    result.then(done, done);
  }
  return result;
}

export function countSubrequest() {
  const request = currentRequest.getStore();
  if (request) tally.subrequests = Math.max(tally.subrequests, ++request.subrequests);
}

/** Replaces a method with `wrapper(original, ...args)`. Bindings keep their class this way. */
export function wrap(target, name, wrapper) {
  const original = target[name].bind(target);
  const value = (...args) => wrapper(original, ...args);
  Object.defineProperty(target, name, { value, configurable: true, writable: true });
}

const sleep = (ms) => new Promise((resolve) => realSetTimeout(resolve, ms));

/** A timer stands in for the I/O that never answers, or workerd would cancel the request as hung. */
export async function hang() {
  await sleep(120_000);
  throw new Error("rig: no answer");
}

/** Makes one call to a tier, as its switch allows. */
export function through(tier, call) {
  countSubrequest();
  const mode = switches[tier];
  if (switches.dead || mode === "hang") return hang();
  if (mode === "fail") return Promise.reject(new Error(`rig: ${tier} is down`));
  const result = typeof mode === "number" ? sleep(mode).then(call) : call();
  // A request's calls end with it: one that it has given up on is cancelled, and never settles. An object's go on.
  return currentRequest.getStore()?.object ? track(result) : result;
}
