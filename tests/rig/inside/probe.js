// Runs in each isolate before the bundle: patches its clock, timers and bindings, and answers the
// rig's commands under /__rig/.

import { env } from "cloudflare:workers";
import { watchKv } from "./kv.js";
import { objectCommands, objectReport } from "./objects.js";
import { busy, count, currentObject, currentRequest, emptyTally, realNow, switches, tally, track, wrap } from "./state.js";
import { watchCaches, watchFetch, watchNamespace } from "./tiers.js";

Date.now = () => (switches.frozenAt ?? realNow()) + switches.offset;

/** Timer id to the real time at which it is `due`, and the `object` that set it. */
const timers = new Map();
wrap(globalThis, "setTimeout", (set, callback, asked = 0, ...args) => {
  // An assembler reads the stores as an isolate does.
  const isPatient = env.RIG.patient && (!env.RIG.isForObjects || currentObject()?.record.name.startsWith("assembler/"));
  const ms = isPatient && asked >= 100 && asked <= 1000 ? asked * 10 : asked;
  const id = set(() => {
    timers.delete(id);
    if (!switches.dead) callback(...args);
  }, ms);
  count("timersSet");
  timers.set(id, { due: realNow() + ms, object: currentObject() });
  return id;
});
wrap(globalThis, "clearTimeout", (clear, id) => {
  timers.delete(id);
  clear(id);
});

const memories = [];
WebAssembly.Instance = new Proxy(WebAssembly.Instance, {
  construct(Instance, args) {
    const instance = new Instance(...args);
    memories.push(...Object.values(instance.exports).filter((item) => item instanceof WebAssembly.Memory));
    return instance;
  },
});

watchFetch(globalThis);
if (env.ORIGIN?.fetch) watchFetch(env.ORIGIN);
watchCaches();
if (env.RIG.kv) watchKv(env[env.RIG.kv]);
for (const binding of Object.keys(env.RIG.objects)) watchNamespace(env[binding]);

const commands = {
  ...objectCommands,
  set(changes) {
    for (const name of Object.keys(changes)) {
      if (!(name in switches)) throw new Error(`no switch "${name}"`);
    }
    Object.assign(switches, changes);
  },
  kill() {
    switches.dead = true;
  },
  resetCounts() {
    Object.assign(tally, emptyTally());
  },
  /** Starts or stops recording, and hands over what was recorded. */
  record(recording) {
    switches.recording = recording;
    return { legs: tally.legs.splice(0), messages: tally.messages.splice(0) };
  },
  report() {
    // A timer dies silently with the request that set it.
    for (const [id, { due, object }] of timers) if (due < realNow() || object?.crashed) timers.delete(id);
    return {
      ...tally,
      ...objectReport(),
      busy: busy().length,
      serving: busy().flatMap(({ path }) => path ?? []),
      timers: timers.size,
      timing: [...timers.values()].flatMap(({ object }) => object?.record.name ?? []),
      memory: memories.reduce((sum, memory) => sum + memory.buffer.byteLength, 0),
    };
  },
};

async function control(request) {
  const name = request.url.slice(request.url.lastIndexOf("/") + 1);
  return Response.json((await commands[name](await request.json())) ?? null);
}

function serve(request, ctx, handle) {
  if (request.url.includes("/__rig/")) return control(request);
  if (switches.dead) throw new Error("rig: this isolate was killed");
  count("requests");
  wrap(ctx, "waitUntil", (waitUntil, promise) => waitUntil(track(promise)));
  return currentRequest.run({ subrequests: 0 }, () => track(handle()));
}

/** Wraps a default export. */
export const watchHandler = (handler) => ({
  ...handler,
  fetch: (request, bindings, ctx) => serve(request, ctx, () => handler.fetch(request, bindings, ctx)),
});
