// Ways to order a test without guessing at delays.

import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/** Polls until `check` gives something truthy, and returns it. The limit only ends a stuck test. */
export async function until(check, what = String(check), limit = 60_000) {
  const deadline = performance.now() + limit;
  for (let pause = 2; ; pause = Math.min(pause * 2, 50)) {
    const result = await check();
    if (result) return result;
    if (performance.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(pause);
  }
}

/** Holds everyone who calls `wait()` until `open()`. `reached(n)` resolves once n have come. */
export function barrier() {
  const { promise, resolve } = Promise.withResolvers();
  let arrivals = 0;
  return {
    open: resolve,
    wait() {
      arrivals += 1;
      return promise;
    },
    reached: (n = 1) => until(() => arrivals >= n, `${n} to reach a barrier`),
  };
}

/** Calls `send(i)` at a steady rate, whether or not earlier calls have ended; gives all results. */
export async function paced({ perSecond, seconds }, send) {
  const start = performance.now();
  const results = [];
  for (let i = 0; i < perSecond * seconds; i++) {
    const early = start + (i * 1000) / perSecond - performance.now();
    if (early > 0) await sleep(early);
    results.push(send(i));
  }
  return Promise.all(results);
}
