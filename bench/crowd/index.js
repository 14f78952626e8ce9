// A flash crowd meets one fragile origin, behind each contender in turn.

import { setTimeout as sleep } from "node:timers/promises";
import { Failure, say } from "../../scripts/lib/process.js";
import { inLanes } from "../contenders.js";
import { percent } from "../report.js";
import { deployServers, deployWorker, isServer } from "./nodes.js";
import { FILE, Shop, WORKERS, WORK_MS } from "./origin.js";
import { arrivals } from "./traffic.js";

const NAMES = ["Herdgate", "Varnish", "nginx", "HAProxy", "ocache"];
const SECONDS = Number(process.env.BENCH_SECONDS ?? 12);
const DISTANCES = [0, 100];
/** A visitor waits this long for a page, or for the start of the file. */
const PATIENCE = 2000;
/** From this long after the purge, a page from before it is a wrong answer. */
const PURGE_LAG = 5000;
/** The gate's search for a limit takes another course in each run, so such a row is the middle one of this many. */
const SEARCHES = 5;

/** @typedef {{ name: string, nodes: number, settings: "defaults" | "tuned" | "tuned, with a limit" }} Row */

/**
 * The limits that keep the origin's workers busy. A request also holds its place while it travels. Varnish and nginx
 * refuse what exceeds a limit where the others queue it, so they do best with more room.
 * @param {Row} row
 * @param {number} distance From a node to the origin.
 */
function limitsFor({ name, nodes }, distance) {
  const room = name === "Varnish" || name === "nginx" ? 3 : 1.2;
  const each = (WORKERS * (room + (2 * distance) / WORK_MS)) / (name === "Herdgate" ? 1 : nodes);
  return { site: Math.ceil(each), search: Math.ceil(each / 20) };
}

/**
 * Starts one contender and its own shop. One node stands beside the origin, so its visitors do the travelling.
 * @param {Row} row
 * @param {number} distance
 */
async function prepare(row, distance) {
  const { name, nodes, settings } = row;
  const [toNode, toOrigin] = nodes === 1 ? [distance, 0] : [0, distance];
  const entrant = { name, nodes, tuned: settings !== "defaults", limits: settings.endsWith("limit") ? limitsFor(row, toOrigin) : undefined };
  // The rig has distances of its own.
  const shop = new Shop(isServer(name) ? toOrigin : 0);
  const port = await shop.listen();
  const deployment = await (isServer(name) ? deployServers(entrant, port) : deployWorker(entrant, port, toOrigin));
  await inLanes(nodes * 4, nodes, async (/** @type {number} */ i) => {
    const { status } = await deployment.clients[i % nodes].fetch(`/start/${i}`);
    if (status !== 200) throw new Error(`${name} answered ${status} before the crowd came`);
  });
  return { shop, deployment, toNode };
}

/** @param {Awaited<ReturnType<typeof prepare>>} contender */
async function run({ shop, deployment: { clients, purge, ping }, toNode }) {
  const stream = arrivals(SECONDS);
  const [begun, midway] = [performance.now(), SECONDS * 500];
  const elapsed = () => performance.now() - begun;
  /** The waits of those who got the right answer in time. @type {number[]} */
  const waits = [];

  /** @param {import("./traffic.js").Arrival} arrival */
  const visit = async ({ at, kind, node, method, url, headers, user }) => {
    const send = () => clients[node % clients.length].open(url, { method, headers });
    let call = send();
    // As a browser does, when the server had just closed an idle connection.
    if (!(await call.head) && (await call.reply).reused && elapsed() < at + PATIENCE) await (call = send()).head;
    const started = elapsed();
    const { status, complete, body } = await call.reply;
    const wait = (kind === "file" ? started : elapsed()) - at + 2 * toNode;
    const [path, reader, edition] = body.toString("latin1", 0, 64).split(" ");
    const isCurrent = edition === "2" || at < midway + PURGE_LAG;
    const isRight = kind === "file" ? body.length === FILE.length : path === url.split("?")[0] && reader === user && isCurrent;
    if (kind !== "crawl" && status === 200 && complete && isRight && wait <= PATIENCE) waits.push(wait);
  };

  // A purge that fails would spare its contender the refill, so it ends the run.
  const purged = sleep(midway).then(() => ((shop.edition = 2), purge()));
  purged.catch(() => {});
  const visits = [];
  let behind = 0;
  for (const arrival of stream) {
    const early = arrival.at - elapsed();
    if (early > 0) await sleep(early);
    const noteLateness = () => (behind = Math.max(behind, elapsed() - arrival.at));
    noteLateness();
    if (ping && visits.length % 50 === 0) visits.push(ping().then(noteLateness));
    visits.push(visit(arrival));
  }
  await Promise.all([purged, Promise.race([Promise.all(visits), sleep(PATIENCE, null, { ref: false })])]);
  if (behind > PATIENCE / 4) say(`the machine is too busy: requests were taken up as much as ${Math.round(behind)} ms late`);

  const sorted = waits.toSorted((a, b) => a - b);
  const quantile = (/** @type {number} */ share) => (sorted.length > 0 ? Math.round(sorted[Math.floor(sorted.length * share)]) : "");
  const served = sorted.length / stream.filter(({ kind }) => kind !== "crawl").length;
  return { served, figures: [quantile(0.5), quantile(0.99), shop.requests, shop.peak] };
}

/**
 * One run of these rows at once, each with its own shop.
 * @param {Row[]} heat
 * @param {number} distance
 */
async function runHeat(heat, distance) {
  const contenders = await Promise.all(heat.map((row) => prepare(row, distance)));
  try {
    return await Promise.all(contenders.map(run));
  } finally {
    await Promise.all(contenders.map(({ shop, deployment }) => (shop.close(), deployment.stop())));
  }
}

/** @param {string} name @returns {Row[]} */
function rowsOf(name) {
  /** @type {Row["settings"][]} */
  const all = name === "ocache" ? ["defaults", "tuned"] : ["defaults", "tuned", "tuned, with a limit"];
  return (isServer(name) ? [1, 8] : [8]).flatMap((nodes) => all.map((settings) => ({ name, nodes, settings })));
}

function chosenNames() {
  const asked = process.env.BENCH_CONTENDERS?.split(",").map((name) => name.trim()) ?? NAMES;
  return asked.map((name) => {
    const known = NAMES.find((other) => other.toLowerCase() === name.toLowerCase());
    if (!known) throw new Failure(`BENCH_CONTENDERS has "${name}": choose from ${NAMES.join(", ")}`);
    return known;
  });
}

/** @returns {Promise<import("../report.js").Table>} */
export async function crowd() {
  if (!(Number.isInteger(SECONDS) && SECONDS > 0)) throw new Failure("BENCH_SECONDS must be a whole number of seconds");
  const rows = chosenNames().flatMap(rowsOf);
  const cells = new Map(rows.map((row) => [row, /** @type {(string | number)[]} */ ([`${row.name}, ${row.settings}`, row.nodes])]));
  // The servers take little CPU, so three run at once. A Worker has the machine to itself.
  const heats = Map.groupBy(rows, (row) => (isServer(row.name) ? `${row.nodes} ${row.settings}` : row));
  for (const distance of DISTANCES) {
    for (const heat of heats.values()) {
      say(`crowd at ${distance} ms: ${heat.map(({ name }) => name).join(", ")}; ${heat[0].settings}; nodes: ${heat[0].nodes}`);
      const searches = heat[0].name === "Herdgate" && !heat[0].settings.endsWith("limit");
      const runs = [];
      while (runs.length < (searches ? SEARCHES : 1)) runs.push(await runHeat(heat, distance));
      runs.sort((a, b) => a[0].served - b[0].served);
      for (const [i, { served, figures }] of runs[runs.length >> 1].entries()) {
        const range = searches ? ` (${percent(runs[0][i].served)} to ${percent(runs[SEARCHES - 1][i].served)})` : "";
        cells.get(heat[i])?.push(percent(served) + range, ...figures);
      }
    }
  }
  const heading = DISTANCES.flatMap((ms) => [`**Served, ${ms ? `at ${ms} ms` : "near"}**`, "p50", "p99", "Origin requests", "Peak"]);
  const isPartial = "BENCH_CONTENDERS" in process.env || "BENCH_SECONDS" in process.env;
  return { name: "crowd", rows: [["", "Nodes", ...heading], ...cells.values()], isPartial };
}
