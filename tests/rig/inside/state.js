// What the rig knows and controls in one isolate.

import { env } from "cloudflare:workers";
import { AsyncLocalStorage } from "node:async_hooks";

export const realNow = Date.now;
const realSetTimeout = setTimeout.bind(globalThis);

export const switches = {
  offset: 0, frozenAt: null, dead: false, recording: false, distance: env.RIG.distance,
  kv: "ok", cacheApi: "ok", shield: "ok", objects: {}, objectFetch: "ok", connections: 6,
};
export const emptyTally = () => ({ counts: {}, calls: {}, rowsReadBy: {}, subrequests: 0, legs: [], messages: [] });
export const tally = emptyTally();
export const currentRequest = new AsyncLocalStorage();

/** The running object, as `{ record, connections, crashed }`. */
export const currentObject = () => currentRequest.getStore()?.object;

/** Work under way, as `{ object, path }`. A handler that was cancelled never ends, which is how a leak shows. */
const tasks = new Set();

/** The work that can still end: that of a crashed object cannot, even if it began after the crash. */
export const busy = () => [...tasks].filter(({ object }) => !object?.crashed);

export function count(name, by = 1, table = tally.counts) {
  table[name] = (table[name] ?? 0) + by;
}

export function track(result, path) {
  if (result instanceof Promise) {
    const task = { object: currentObject(), path };
    const done = () => tasks.delete(task);
    tasks.add(task);
    result.then(done, done);
  }
  return result;
}

function countSubrequest() {
  const request = currentRequest.getStore();
  if (request) tally.subrequests = Math.max(tally.subrequests, ++request.subrequests);
}

/** Replaces a method with `wrapper(original, ...args)`. Bindings keep their class this way. */
export function wrap(target, name, wrapper) {
  const original = target[name].bind(target);
  const value = (...args) => wrapper(original, ...args);
  Object.defineProperty(target, name, { value, configurable: true, writable: true });
}

export const sleep = (ms) => new Promise((resolve) => realSetTimeout(resolve, ms));

export function unlessAborted(promise, signal) {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    if (signal.aborted) reject(signal.reason);
    signal.addEventListener("abort", () => reject(signal.reason));
    promise.then(resolve, reject);
  });
}

/** A timer stands in for the I/O that never answers, or workerd would cancel the request as hung. */
export async function hang() {
  await sleep(120_000);
  throw new Error("rig: no answer");
}

/** Cloudflare marks the errors of calls to objects. */
function failure(tier, mode) {
  const error = new Error(`rig: ${tier} is ${mode === "fail" ? "down" : mode}`);
  return tier === "shield" ? Object.assign(error, { [mode === "fail" ? "retryable" : "overloaded"]: true }) : error;
}

/** Makes one call to a tier, as its switch allows. */
export function through(tier, call, { mode = switches[tier], signal } = {}) {
  countSubrequest();
  if (!switches.dead && (mode === "fail" || mode === "overloaded")) return Promise.reject(failure(tier, mode));
  const hangs = switches.dead || mode === "hang";
  const attempt = () => {
    if (hangs) return unlessAborted(hang(), signal);
    return typeof mode === "number" ? unlessAborted(sleep(mode), signal).then(call) : call();
  };
  // A request's calls end with it: one that it has given up on is cancelled, and never settles. An object's go on.
  const object = currentObject();
  if (!object) return attempt();
  const result = object.connections.use(attempt, signal);
  return hangs ? result : track(result);
}

/** An object that waits for more of a response's body is busy, as it was while it waited for the headers. */
export function trackReads(response) {
  if (currentObject() && response.body) {
    wrap(response.body, "getReader", (getReader, ...options) => {
      const reader = getReader(...options);
      for (const method of ["read", "readAtLeast"].filter((name) => name in reader)) {
        wrap(reader, method, (read, ...args) => track(read(...args)));
      }
      return reader;
    });
  }
  return response;
}
