// Memory and the sizes of maps: samples under load, and what must be true at rest.

import { until } from "../rig/index.js";

export const MB = 1e6;
const CEILING = 80 * MB;
/** How far the last quarter of a long run may stand above the quarter before it. */
const DRIFT = 4 * MB;
/** In a shorter run, the memory tiers are still filling at half time. */
const LONG_RUN = 500_000;
const BOUNDS = { memory_bytes: 32 * 2 ** 20, flights: 1024, holds: 4096, journal_records: 4096 + 1000, pending_increments: 2000 };
/** At rest, Rust holds bodies, prepared responses and constants; anything else belongs to a request. */
const LASTING = new Set(["Uint8Array", "ArrayBuffer", "prepared", "Object", "string"]);
const CONSTANTS = 16;
/** The most handles that one object holds. */
const PER_OBJECT = 8;

const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

/** How many of the handles belong to requests. */
export const countTransient = (handles) => sum(Object.entries(handles).map(([name, n]) => (LASTING.has(name) ? 0 : n)));

export class Bounds {
  /** Each is `{ sent, memory }`, with one reading per gauge. */
  samples = [];
  /** The most that any isolate reported of each map. */
  peaks = {};
  #soak;

  constructor(soak) {
    this.#soak = soak;
  }

  get #isolates() {
    return this.#soak.gauges.slice(0, -1);
  }

  async sample(sent) {
    const { gauges, report } = this.#soak;
    const memory = [];
    for (const gauge of gauges) {
      const reading = await gauge.memory();
      if (reading.total > CEILING) report.violation("memory", `${gauge.name} holds ${JSON.stringify(reading)}`);
      memory.push(reading);
    }
    for (const footprint of await Promise.all(this.#isolates.map((gauge) => gauge.footprint()))) {
      for (const [name, bound] of Object.entries(BOUNDS)) {
        this.peaks[name] = Math.max(this.peaks[name] ?? 0, footprint[name]);
        if (!(footprint[name] <= bound)) report.violation("unbounded", `${name} is ${footprint[name]}, over ${bound}`);
      }
    }
    this.samples.push({ sent, memory });
    return memory;
  }

  /** Per gauge, the median of each quarter of the run. */
  quarters() {
    const { length } = this.samples;
    const quarter = (q) => this.samples.slice(Math.floor((q * length) / 4), Math.ceil(((q + 1) * length) / 4));
    return this.#soak.gauges.map((_, i) => [0, 1, 2, 3].map((q) => median(quarter(q).map(({ memory }) => memory[i].total))));
  }

  checkLevel() {
    if (this.samples.at(-1).sent < LONG_RUN) return;
    for (const [i, [, , third, last]] of this.quarters().entries()) {
      if (last > third + DRIFT) this.#soak.report.violation("memory", `${this.#soak.gauges[i].name} still grows`);
    }
  }

  /** Once the traffic has stopped, nothing of any request may be left. */
  async checkAtRest(sent) {
    const { rig, gauges, report } = this.#soak;
    const objects = (await rig.objects()).names.length;
    const leftovers = async (gauge) => {
      const isObjects = gauge === gauges.at(-1);
      const { handles } = await gauge.memory();
      const { flights = 0, pending_increments = 0 } = isObjects ? {} : await gauge.footprint();
      const allowed = CONSTANTS + (isObjects ? PER_OBJECT * objects : 0);
      if (flights + pending_increments === 0 && countTransient(handles) <= allowed) return;
      return JSON.stringify({ flights, pending_increments, handles });
    };
    for (const gauge of gauges) {
      await until(async () => !(await leftovers(gauge))).catch(async () => {
        report.violation("leak", `${gauge.name} holds ${await leftovers(gauge)}`);
      });
    }
    return this.sample(sent);
  }

  /** Rows in the objects: the journal is trimmed, and ids and entries go once their time is up. */
  async checkStorage() {
    const { rig, gauges, report } = this.#soak;
    const { names } = await rig.objects();
    const rows = async (role, prefix) =>
      sum(await Promise.all(names.filter((name) => role.test(name)).map((name) => gauges.at(-1).rows(name, prefix))));
    const count = async () => ({ journal: await rows(/^journal/, "j/"), ids: await rows(/^counter/, "i/"), entries: await rows(/^shard.*\/[0-7]$/, "[ef]/") });
    const before = await count();
    if (before.journal > BOUNDS.journal_records) report.violation("unbounded", `the journal has ${before.journal} rows`);
    await rig.advance(3 * 3600_000);
    const cleared = async () => {
      const { ids, entries } = await count();
      return ids + entries === 0;
    };
    await until(cleared, "expired rows to go").catch(async () => report.violation("unbounded", `three hours on: ${JSON.stringify(await count())}`));
    const after = await count();
    await rig.advance(30 * 86_400_000);
    await until(async () => (await rows(/^shard/, "[ef]/")) === 0, "slices to go").catch(() => report.violation("unbounded", "slices outlast 30 days"));
    return { before, after };
  }
}
