// Watches Durable Objects from within: rows, alarms, the row limit and crashes.

import { env } from "cloudflare:workers";
import { count, currentRequest, realNow, switches, track, wrap } from "./state.js";

const MAX_ROW_BYTES = 2_000_000;
const CONTROL = "http://rig.invalid/";

/** By id: `{ id, name, className, alarm }`. */
const known = new Map();

const sizeOf = (value) =>
  typeof value === "string" ? new TextEncoder().encode(value).length : (value?.byteLength ?? 8);

function watchStorage(storage, record) {
  wrap(storage.sql, "exec", (exec, query, ...values) => {
    if (values.reduce((sum, value) => sum + sizeOf(value), 0) > MAX_ROW_BYTES) {
      throw new Error("string or blob too big: SQLITE_TOOBIG");
    }
    const cursor = exec(query, ...values);
    count("rowsWritten", cursor.rowsWritten);
    return cursor;
  });
  wrap(storage, "setAlarm", (setAlarm, time, ...rest) => {
    count("alarmsSet");
    record.alarm = Number(time);
    return setAlarm(record.alarm - switches.offset, ...rest);
  });
  wrap(storage, "getAlarm", async (getAlarm, ...args) => {
    const time = await getAlarm(...args);
    return time === null ? null : (record.alarm ?? time + switches.offset);
  });
  wrap(storage, "deleteAlarm", (deleteAlarm, ...args) => {
    record.alarm = undefined;
    return deleteAlarm(...args);
  });
}

export function watchObject(Base, className) {
  return class extends Base {
    #state;
    #record;
    #life = { crashed: false };

    constructor(state, bindings) {
      const id = String(state.id);
      const record = known.get(id) ?? { id, name: state.id.name ?? id, className };
      known.set(id, record);
      count("objectStarts");
      watchStorage(state.storage, record);
      super(state, bindings);
      this.#state = state;
      this.#record = record;
    }

    #run(call, path) {
      return currentRequest.run({ subrequests: 0, object: this.#life }, () => track(call(), path));
    }

    async #command(name) {
      if (name === "crash") {
        this.#life.crashed = true;
        this.#state.abort("rig: object restarted");
      }
      const { storage } = this.#state;
      await Object.getPrototypeOf(storage).setAlarm.call(storage, realNow());
      return new Response();
    }

    fetch(request) {
      if (request.url.startsWith(CONTROL)) return this.#command(request.url.slice(CONTROL.length));
      return this.#run(() => super.fetch(request), new URL(request.url).pathname);
    }

    alarm(...args) {
      count("alarmsRun");
      this.#record.alarm = undefined;
      return this.#run(() => super.alarm(...args));
    }
  };
}

function command({ id, name, className }, order) {
  const binding = Object.keys(env.RIG.objects).find((key) => env.RIG.objects[key] === className);
  const namespace = env[binding];
  const objectId = name === id ? namespace.idFromString(id) : namespace.idFromName(name);
  // The prototype's `get`, so that this is neither counted nor switched off.
  return Object.getPrototypeOf(namespace).get.call(namespace, objectId).fetch(CONTROL + order);
}

const list = (prefix) => [...known.values()].filter(({ name }) => name.startsWith(prefix));

export const objectReport = () => ({
  names: list("").map(({ name }) => name),
  alarms: list("").flatMap(({ name, alarm }) => (alarm === undefined ? [] : [{ name, at: alarm }])),
});

export const objectCommands = {
  list,
  async restart(prefix) {
    await Promise.allSettled(list(prefix).map((record) => command(record, "crash")));
  },
  async fireAlarms() {
    const due = list("").filter(({ alarm }) => alarm <= Date.now());
    await Promise.all(due.map((record) => command(record, "alarm")));
  },
};
