// The fleet rig: real workerd isolates in data centres, in front of a scriptable origin.
//
//   const rig = await startRig({ isolates: 32, settings: { beta: 0 } });  // options: see DEFAULTS
//   const gate = barrier();
//   const page = rig.origin.page(async (call) => {      // a new path; origin.on() names its own
//     await gate.wait();
//     return { headers: { "cache-control": "max-age=60" }, body: `v${call.n}` };
//   });
//   const crowd = await rig.crowd(640, page.path);      // resolves once all are inside isolates
//   gate.open();
//   const [reply] = await crowd.replies;                // .status .headers .body .text .cache
//   page.calls.length;                                  // origin fetches; also origin.peak
//   await rig.settle();                                 // background work has ended
//   await rig.advance(61_000);                          // clocks move, timers do not; also freeze(t)
//   await rig.set({ kv: "fail", shield: "hang" });      // also cacheApi; "ok", or a delay in ms
//   await rig.set({ objects: { "gate/*": "fail" } });   // only these objects; more at set()
//   await rig.isolates[3].fetch(page.path, { method: "HEAD" });   // more in client.js
//   await rig.counts();                                 // since resetCounts(); see counts()
//   await rig.close();
//
// Geography: `{ isolates: 4, regions: ["weur", "oc"], originRegion: "enam", distance: 100 }`. An object lives where its
// location hint, or else its first caller, puts it. `record()` shows what crossed between regions.
//
// In a test file, `const rig = await useRig(options)` also closes it after the last test.
// Workers can reach the rig's origin and nothing else.

import { once } from "node:events";
import { after } from "node:test";
import { fileURLToPath } from "node:url";
import { Miniflare } from "miniflare";
import { Client } from "./client.js";
import { KvModel } from "./kv.js";
import { Origin } from "./origin.js";
import { REGIONS, placeOf } from "./regions.js";
import { until } from "./wait.js";
import { OBJECTS, isolateName, workers } from "./workers.js";

export { barrier, paced, sleep, until } from "./wait.js";

const DEFAULTS = {
  /** A module or the folder that holds it. The `.wasm` files beside it are loaded too. */
  bundle: fileURLToPath(new URL("../../dist", import.meta.url)),
  isolates: 1,
  /** Isolate `i` is in data centre `i % dataCentres`. */
  dataCentres: 1,
  /** Names from regions.js. Data centre `d` is in `regions[d % regions.length]`, and each region has at least one. */
  regions: undefined,
  /** Where the origin and KV's central store are: by default in the first of `regions`. */
  originRegion: undefined,
  /** The one-way delay between any two regions, in ms. Also a switch. */
  distance: 100,
  /** The public host, which every isolate sees. */
  host: "www.example.test",
  /** `HERDGATE`, as a table or as text. */
  settings: undefined,
  /** `HERDGATE_TOKEN`; null leaves it unset. `rig.admin` holds the matching header. */
  token: "rig-token",
  /** Further variables. These win over the rig's own, `ORIGIN` included. */
  vars: {},
  /** Further bindings in Miniflare's form, such as `{ DB: { type: "d1", id: "db" } }`. */
  bindings: {},
  /** The name of the KV binding, or false. */
  kv: "HERDGATE_KV",
  /** False binds no Durable Objects. */
  shield: true,
  /** Binding name to SQLite-backed class. Objects live in an isolate of their own. */
  objects: { HERDGATE_SHIELD: "HerdgateShield" },
  /** False gives a Cache API that does nothing. */
  cacheApi: true,
  /** `ORIGIN` is a "url", a "service" binding, or unset: "zone", or "loop" back to the Worker. */
  via: "url",
  /** The URL of a loopback server to use in place of `rig.origin`. */
  upstream: undefined,
  /** Runs the bundle untouched on Miniflare's own KV and cache: no counts, switches or clock. */
  bare: false,
  /**
   * An isolate's timers of 100 ms to 1 s last ten times as long. These are its time-outs on KV, the Cache API and the
   * journal, which a busy machine can trip: for tests of which tier answers, or of a purge's arrival elsewhere.
   */
  patient: false,
  /** False sends `fetch()` straight to the `ORIGIN` URL, so that a benchmark does not time inside/gateway.js. */
  gateway: true,
  /** Opens V8's inspector on loopback, for `rig.inspector()`. */
  inspect: false,
  compatibilityDate: "2026-12-01",
  compatibilityFlags: [],
};

class Isolate extends Client {
  alive = true;

  /** Calls one of the commands in inside/probe.js. */
  async control(command, argument = null) {
    const body = JSON.stringify(argument);
    const reply = await this.fetch(`/__rig/${command}`, { method: "POST", body });
    if (reply.status !== 200) throw new Error(`rig command ${command} failed: ${reply.text}`);
    return reply.json();
  }

  /** Like `rig.set`, for this isolate alone. */
  set(switches) {
    return this.control("set", switches);
  }

  /** Whether none of its handlers and `waitUntil` tasks is under way. */
  async isIdle() {
    return (await this.control("report")).busy === 0;
  }

  /** Bytes of wasm memory. */
  async memory() {
    return (await this.control("report")).memory;
  }

  /**
   * Its clients are cut off, its timers never fire and nothing more leaves it.
   * workerd cannot end one isolate of many, so it stays like that until `redeploy`.
   */
  async kill() {
    await this.control("kill");
    this.alive = false;
    this.disconnect();
  }
}

class Rig {
  /** Console output and runtime messages, as `{ level, message }`. */
  logs = [];
  isolates = [];
  #miniflare;
  #objects;
  #offset = 0;
  #frozenAt = null;

  constructor(options) {
    this.options = { ...DEFAULTS, ...options };
    this.origin = new Origin(() => this.now());
    this.kv = new KvModel(() => this.now());
  }

  get admin() {
    return { authorization: `Bearer ${this.options.token}` };
  }

  get miniflare() {
    return this.#miniflare;
  }

  /** Warnings and errors among the logs. */
  get warnings() {
    return this.logs.filter(({ level }) => level === "warn" || level === "error");
  }

  get #living() {
    return this.isolates.filter((isolate) => isolate.alive);
  }

  #tellAll(command, argument) {
    const everyone = this.#objects ? [...this.#living, this.#objects] : this.#living;
    return Promise.all(everyone.map((isolate) => isolate.control(command, argument)));
  }

  /** Replaces every isolate and object, with changed options if given. Stored data stays. */
  async redeploy(changes = {}) {
    const options = Object.assign(this.options, changes);
    const upstream = options.upstream ?? this.origin.url;
    const config = {
      cf: false,
      logRequests: false,
      inspectorPort: options.inspect ? 0 : undefined,
      handleStructuredLogs: (log) => this.logs.push(log),
      workers: workers(options, upstream, this.kv.url),
    };
    const placed = options.regions && this.#objects && !options.bare ? (await this.objects()).regions : undefined;
    this.#disconnect();
    if (this.#miniflare) await this.#miniflare.setOptions(config);
    else this.#miniflare = new Miniflare(config);

    const connect = async (name, region) => {
      const url = await this.#miniflare.unsafeGetDirectURL(name);
      return Object.assign(new Isolate(url, options.host, REGIONS[region]), { region });
    };
    const connectIsolate = (_, i) => connect(isolateName(i), placeOf(options, i).region);
    this.isolates = await Promise.all(Array.from({ length: options.isolates }, connectIsolate));
    this.#objects = options.shield ? await connect(OBJECTS) : undefined;
    if (placed) await this.#objects?.control("place", placed);
    if (!options.bare) await this.advance(0);
  }

  /** The isolate that takes request number `i` when requests are dealt round the fleet. */
  at(i) {
    const living = this.#living;
    return living[i % living.length];
  }

  /** One request to the first isolate. */
  fetch(path, init) {
    return this.at(0).fetch(path, init);
  }

  /** `count` requests at once, round the fleet. `path` and `init` may be functions of the index. */
  burst(count, path, init) {
    const pick = (value, i) => (typeof value === "function" ? value(i) : value);
    const send = (_, i) => this.at(i).fetch(pick(path, i), pick(init, i));
    return Promise.all(Array.from({ length: count }, send));
  }

  /** A burst that resolves, to `{ replies }`, as soon as every request has entered its isolate. */
  async crowd(count, path, init) {
    const entered = async () => (await this.counts()).requests;
    const target = (await entered()) + count;
    const replies = this.burst(count, path, init);
    await until(async () => (await entered()) >= target, `${count} requests to arrive`);
    return { replies };
  }

  /** The time as the isolates, objects, KV and origin see it. */
  now() {
    return (this.#frozenAt ?? Date.now()) + this.#offset;
  }

  /** Moves the clock on, and fires the alarms that this makes due. */
  async advance(ms) {
    this.#offset += ms;
    await this.#tellAll("set", { offset: this.#offset, frozenAt: this.#frozenAt });
    await this.#objects?.control("fireAlarms");
  }

  /**
   * Until the test `t` ends, only `advance` moves the clock: for tests of a window's very edge.
   * An object then never ends a long wait by itself, so its callers soon take it for hung.
   */
  async freeze(t) {
    // A little ahead, so that no isolate's clock steps back when it hears of this.
    this.#frozenAt = Date.now() + 1000;
    t.after(() => {
      this.#frozenAt = null;
      return this.advance(1000);
    });
    await this.advance(0);
  }

  /**
   * Sets `kv`, `cacheApi`, `shield` or `objectFetch` (the origin, as objects see it) to "ok", "fail", "hang" or a delay
   * in ms, everywhere. `objects` maps names, in which `*` is any text, to the same, and `{}` mends them all. A call to
   * an object fails with `.retryable`, or with `.overloaded` if its switch is "overloaded". `connections` is an object's, 6.
   */
  async set(switches) {
    await this.#tellAll("set", switches);
  }

  /**
   * Runs `work`, and gives its `result`, the one-way `legs` between regions that began meanwhile, as `{ from, to, what,
   * start, end }` by `Date.now()`, and the `messages` that objects read, as `{ name, path, text }`.
   */
  async record(work) {
    await this.#tellAll("record", true);
    const result = await work();
    const records = await this.#tellAll("record", false);
    return { result, legs: records.flatMap(({ legs }) => legs), messages: records.flatMap(({ messages }) => messages) };
  }

  /** Resolves when no handler, `waitUntil` task, or call to or from an object is under way, or else once `or()` holds. */
  async settle(or = () => false) {
    const idle = async () => (await this.#tellAll("report")).every((report) => report.busy === 0);
    // Twice, because work can pass from an isolate not yet asked to one that has answered.
    await until(async () => or() || ((await idle()) && idle()), "background work to end");
  }

  /** Resolves when `count` calls to `path`, such as "/acquire", are inside objects at once, or await more of their reply. */
  async waiting(count, path) {
    const inside = async () => (await this.objects()).serving.filter((other) => other === path).length;
    await until(async () => (await inside()) >= count, `${count} calls to wait in ${path}`);
  }

  /**
   * What the fleet has done, attempts included. `objectCalls` is a total; `byObject`, `byPath` and
   * `byCall` ("shard/3 /acquire") break it down. `subrequests` is the most that one request made. `objectFetches` are
   * the `fetches` that objects made, and `connectionWaits` their calls that found six others awaiting headers.
   */
  async counts() {
    const total = {
      requests: 0, fetches: 0, kvReads: 0, kvWrites: 0, kvDeletes: 0, kvLists: 0,
      cacheReads: 0, cacheWrites: 0, cacheDeletes: 0, objectCalls: 0, objectStarts: 0,
      rowsWritten: 0, alarmsSet: 0, alarmsRun: 0, timersSet: 0, subrequests: 0,
      objectFetches: 0, connectionWaits: 0, rowsRead: 0, rowsReadBy: {}, byObject: {}, byPath: {}, byCall: {},
      kvThrottled: this.kv.throttled, originFetches: this.origin.calls.length,
    };
    for (const { counts, calls, rowsReadBy, subrequests } of await this.#tellAll("report")) {
      total.subrequests = Math.max(total.subrequests, subrequests);
      Object.assign(total.rowsReadBy, rowsReadBy);
      for (const [name, n] of Object.entries(counts)) total[name] += n;
      for (const [call, n] of Object.entries(calls)) {
        const [name, path] = JSON.parse(call);
        total.objectCalls += n;
        total.byObject[name] = (total.byObject[name] ?? 0) + n;
        total.byPath[path] = (total.byPath[path] ?? 0) + n;
        total.byCall[`${name} ${path}`] = (total.byCall[`${name} ${path}`] ?? 0) + n;
      }
    }
    return total;
  }

  async resetCounts() {
    await this.#tellAll("resetCounts");
    this.kv.throttled = 0;
    this.origin.resetCounts();
  }

  /**
   * The objects' isolate: `names` of all that ever started, their `regions` by name, `alarms` as `{ name, at }`,
   * pending `timers` (each keeps an object billed) and whose they are (`timing`), `busy` calls and wasm `memory`.
   */
  objects() {
    return this.#objects.control("report");
  }

  /** Crashes the objects whose names start with `prefix`: calls under way fail, storage stays. */
  restartObjects(prefix = "") {
    return this.#objects.control("restart", prefix);
  }

  /** Replaces the storage of objects, given as name to SQL statements, and deploys again. */
  async restoreObjects(dump) {
    await this.#objects.control("restore", dump);
    await this.redeploy();
  }

  /** V8's inspector on one worker of a rig with `inspect`. It takes one `call(method, params)` at a time. */
  async inspector(name) {
    const socket = new WebSocket(new URL(`/core:user:${name}`, await this.#miniflare.getInspectorURL()));
    await once(socket, "open");
    return {
      async call(method, params = {}) {
        socket.send(JSON.stringify({ id: 1, method, params }));
        const [{ data }] = await once(socket, "message");
        return JSON.parse(data).result;
      },
      close: () => (socket.close(), once(socket, "close")),
    };
  }

  /** Evicts them as idleness would, once their calls have ended. */
  async evictObjects(prefix = "") {
    const running = await this.#objects.control("list", prefix);
    const evict = ({ className, id }) =>
      this.#miniflare.unsafeEvictDurableObject(OBJECTS, className, { id }).catch((error) => {
        if (!/not currently running/.test(error.message)) throw error;
      });
    await Promise.all(running.map(evict));
  }

  #disconnect() {
    for (const client of [...this.isolates, this.#objects]) client?.disconnect();
    this.isolates = [];
    this.#objects = undefined;
  }

  async close() {
    this.#disconnect();
    await Promise.all([this.origin.close(), this.kv.close(), this.#miniflare?.dispose()]);
  }
}

export async function startRig(options = {}) {
  const unknown = Object.keys(options).find((name) => !(name in DEFAULTS));
  if (unknown) throw new Error(`the rig has no option "${unknown}"`);
  const nowhere = [...(options.regions ?? []), options.originRegion].find((name) => name && !(name in REGIONS));
  if (nowhere) throw new Error(`the rig has no region "${nowhere}"`);
  const rig = new Rig(options);
  try {
    await Promise.all([rig.origin.listen(), rig.kv.listen()]);
    await rig.redeploy();
  } catch (error) {
    await rig.close().catch(() => {});
    throw error;
  }
  return rig;
}

/** Starts a rig that closes with the test `t`, or else with the current suite or file. */
export async function useRig(options, t) {
  const rig = await startRig(options);
  if (t) t.after(() => rig.close());
  else after(() => rig.close());
  return rig;
}
