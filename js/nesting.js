// Which callbacks the running code is inside. A value that a callback asks for must not queue behind that callback,
// while its siblings in the same request must.

/** @typedef {{ origin: string, running: boolean }} Frame */

// Not imported: a Worker without nodejs_compat could then not load the package.
/** @type {typeof import("node:async_hooks").AsyncLocalStorage | undefined} */
const Storage = Reflect.get(globalThis, "process")?.getBuiltinModule?.("node:async_hooks")?.AsyncLocalStorage;

/** @type {import("node:async_hooks").AsyncLocalStorage<Frame[]> | undefined} */
const frames = Storage && new Storage();

/** @type {WeakMap<object, Frame[]>} With no storage, every callback under a `ctx` is taken to enclose the caller. */
const framesByContext = new WeakMap();

let hasWarned = false;

function warnOnce() {
  if (hasWarned) return;
  hasWarned = true;
  const message =
    "Without nodejs_compat, values that are asked for under one ctx while a callback runs skip max_concurrency. Run: npx herdgate init";
  console.error(JSON.stringify({ herdgate: "nodejs-compat", message }));
}

/**
 * The wasm calls back from a queue that all requests share. This gives `callback` its caller's async context again.
 * @template {(...args: any[]) => any} F
 * @param {F} callback
 * @returns {F}
 */
export function bound(callback) {
  return Storage ? Storage.bind(callback) : callback;
}

/** @param {object} ctx */
function running(ctx) {
  return (frames ? frames.getStore() : framesByContext.get(ctx))?.filter((frame) => frame.running) ?? [];
}

/**
 * The `origin` of each callback that encloses the caller.
 * @param {object} ctx
 */
export function enclosing(ctx) {
  if (!frames) warnOnce();
  return running(ctx).map((frame) => frame.origin);
}

/**
 * Runs `callback` as one that encloses whatever it asks for, until it ends or `signal` aborts.
 * @template T
 * @param {object} ctx
 * @param {string} origin
 * @param {AbortSignal} signal
 * @param {() => T} callback
 */
export async function enclose(ctx, origin, signal, callback) {
  const frame = { origin, running: true };
  const inside = [...running(ctx), frame];
  const end = () => void (frame.running = false);
  signal.addEventListener("abort", end);
  if (!frames) framesByContext.set(ctx, inside);
  try {
    return await (frames ? frames.run(inside, callback) : callback());
  } finally {
    end();
  }
}
