// One soak: the traffic, the faults in turn, and the checks at the end.

import { sleep } from "../rig/index.js";
import { Bounds, MB, countTransient } from "./bounds.js";
import { startFleet } from "./fleet.js";
import { History } from "./history.js";
import { ORIGIN_TIMEOUT } from "./judge.js";
import { Report } from "./report.js";
import { API, Site } from "./site.js";
import { Traffic } from "./traffic.js";

const SETTINGS = {
  shield: { location: "enam" },
  origin: { timeout: `${ORIGIN_TIMEOUT}ms` },
  origins: { api: { url: `http://${API.host}`, timeout: `${ORIGIN_TIMEOUT}ms`, max_concurrency: API.limit } },
  rules: [
    { path: ["/large/*", "/media/*"], replicas: 4 },
    { path: API.sections.map((section) => `/${section}/*`), send_to: "api" },
  ],
};
const FLEET = { isolates: 4, dataCentres: 2, regions: ["enam", "oc"], distance: 25, settings: SETTINGS };
/** Clients that wait for their answer. One that has waited for PATIENCE is replaced, up to MOST_OUT requests. */
const CLIENTS = 32;
const PATIENCE = 500;
const MOST_OUT = 400;
/** If an empty request takes this long, the machine is the trouble. */
const STALLED = 1000;
/**
 * While one takes longer than this, clients pause for longer and longer between visits. One thread runs the whole fleet, and
 * if it were saturated, latency would grow with load as at an origin in trouble, and the gate would rightly refuse.
 */
const BUSY = 25;
const SAMPLES = 40;

/** Tier, mode, seconds and, if not all fail, the names of the objects that do. Each hang outlasts the time-out that guards against it. */
const FAULTS = [
  // First, because the leak check cannot judge what the objects held before it.
  ["shield", "restart", 0],
  ["kv", "fail", 5],
  ["cacheApi", "fail", 5],
  ["shield", "fail", 5],
  ["origin", "fail", 3],
  ["kv", "hang", 6],
  ["cacheApi", "hang", 6],
  ["shield", "hang", 8],
  ["origin", "hang", 11],
  ["origin", "reset", 2],
  ["shield", "overloaded", 3, "shard/*/3"],
  ["shield", "fail", 3, "relay/*"],
  ["shield", "hang", 8, "gate/*"],
];
/** The lines that Herdgate logs about a tier, and the troubles that explain them. */
const LOGGED = {
  kv: ["kv"],
  "cache-api": ["cacheApi"],
  shield: ["shield"],
  "origin-error": ["origin"],
  "origin-timeout": ["origin"],
  "origin-unreachable": ["origin"],
  "breaker-open": ["origin"],
  "over-budget": ["origin", "shield"],
};

/** Runs a soak, and gives its figures. It has passed if `report.violations` is empty. */
export async function runSoak({ requests, seed, print }) {
  const [history, report] = [new History(), new Report(print)];
  const site = new Site(history, report);
  await site.listen();
  const fleet = await startFleet({ ...FLEET, upstream: site.url });
  const soak = { ...fleet, history, report, site, requests, print, started: Date.now(), stalls: 0, pause: 0, failedStreams: 0 };
  const [traffic, bounds] = [new Traffic(soak, seed), new Bounds(soak)];
  const watchdog = setInterval(() => {
    report.findHangs();
    checkLogs(soak);
  }, 1000);
  try {
    const reach = async (share) => {
      while (traffic.sent < share * requests) await sleep(50);
    };
    await Promise.all([drive(soak, traffic), injectFaults(soak, traffic, reach), sample(soak, traffic, bounds, reach), feelPulse(soak, traffic)]);
    const seconds = (Date.now() - soak.started) / 1000;
    bounds.checkLevel();
    await traffic.checkCounters();
    const atRest = await bounds.checkAtRest(traffic.sent);
    const rows = await bounds.checkStorage();
    checkLogs(soak);
    if (soak.failedStreams > report.breaks) report.violation("runtime warning", `${soak.failedStreams} streams failed, not ${report.breaks}`);
    return { ...soak, traffic, bounds, seconds, atRest, rows };
  } finally {
    clearInterval(watchdog);
    site.close();
    await fleet.close();
  }
}

async function drive(soak, traffic) {
  const { requests, report } = soak;
  const visits = new Set();
  const client = async () => {
    while (traffic.sent < requests) {
      if (report.outstanding >= MOST_OUT) {
        await sleep(20);
        continue;
      }
      await sleep(2 * soak.pause * Math.random());
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, PATIENCE);
        const visit = traffic.visit().catch((error) => report.violation("unreadable", error.stack)).then(() => {
          visits.delete(visit);
          clearTimeout(timer);
          resolve();
        });
        visits.add(visit);
      });
    }
  };
  await Promise.all(Array.from({ length: CLIENTS }, client));
  await Promise.all(visits);
}

/** Each fault once, evenly spread. In a short run, it ends when half of its share of the requests is sent. */
async function injectFaults(soak, traffic, reach) {
  const { rig, site, history, requests, print } = soak;
  const share = 1 / (FAULTS.length + 1);
  for (const [i, [tier, mode, seconds, objects]] of FAULTS.entries()) {
    await reach((i + 1) * share);
    print(`          ${objects ?? tier}: ${mode}`);
    const set = (value) => (tier === "origin" ? (site.mode = value) : rig.set(objects ? { objects: value === "ok" ? {} : { [objects]: value } } : { [tier]: value }));
    const trouble = history.trouble(tier);
    if (mode === "restart") {
      const crash = history.trouble("crash");
      await rig.restartObjects();
      crash.to = Date.now();
      await soak.gauges.at(-1).noteCrash();
    } else {
      await set(mode);
      const end = Date.now() + seconds * 1000;
      while (Date.now() < end && traffic.sent < (i + 1.5) * share * requests) await sleep(50);
      await set("ok");
    }
    trouble.to = Date.now();
  }
}

async function sample({ report, started, requests, print }, traffic, bounds, reach) {
  const count = Math.min(SAMPLES, Math.ceil(requests / 2500));
  for (let i = 1; i <= count; i++) {
    await reach(i / count);
    const memory = await bounds.sample(traffic.sent);
    const megabytes = memory.map(({ total }) => (total / MB).toFixed(0).padStart(3)).join(" ");
    const handles = memory.map((reading) => countTransient(reading.handles)).join(" ");
    const violations = [...report.violations.values()].reduce((sum, n) => sum + n, 0);
    const seconds = ((Date.now() - started) / 1000).toFixed(0);
    print(`${String(traffic.sent).padStart(8)}  ${seconds.padStart(4)} s  MB held ${megabytes}  handles ${handles}  violations ${violations}`);
  }
}

/** Notes when workerd or this process stalls, since time-outs then fire through no fault of the cache. */
async function feelPulse(soak, traffic) {
  while (traffic.sent < soak.requests || soak.report.outstanding > 0) {
    // Counts from the moment that it is overdue, so that replies which overtake it are judged fairly.
    const stall = soak.history.trouble("machine", Date.now() + STALLED);
    await sleep(100);
    const { ms } = await soak.gauges.at(-1).ping();
    soak.pause = ms > BUSY ? Math.min(soak.pause * 1.2 + 1, PATIENCE) : soak.pause * 0.97;
    if (Date.now() < stall.from) soak.history.retract(stall);
    else {
      stall.to = Date.now();
      soak.stalls += 1;
    }
  }
}

/** Anything that the runtime says is a violation. So is a line of Herdgate's that no fault explains. */
function checkLogs(soak) {
  const { rig, history, report } = soak;
  for (const { level, message } of rig.logs.splice(0)) {
    const event = /^\{"herdgate":"([\w-]+)"/.exec(message)?.[1];
    const explains = (tier) => history.troubled(tier, Date.now() - 40_000, Date.now());
    if (message.includes("bootstrap compile cache")) continue; // `--expose-gc` causes this.
    // Miniflare's cache writes to disk and can be slow unasked. It complains of a write that is given up.
    if (message.includes(": no answer in time") || message.startsWith("Error writing HTTP body")) continue;
    // workerd reports some of the calls that it tears down with a crashed object.
    if (message.includes("PromiseFulfiller was destroyed") && explains("crash")) continue;
    // The only way to tell a client that a body is short is to fail its stream, which the runtime logs.
    if (/^Uncaught exception.*(Network connection lost|rig: object restarted|the origin (has changed|did not|broke off))/.test(message)) {
      soak.failedStreams += 1;
      continue;
    }
    if (event === "file-changed" && message.includes("/file/")) continue;
    if (event === "origin-broke-off" && message.includes("/broken/")) continue;
    if (event && [...(LOGGED[event] ?? []), "machine"].some(explains)) continue;
    report.violation(event ? "logged failure" : "runtime warning", `${level}: ${message.slice(0, 400)}`);
  }
}
