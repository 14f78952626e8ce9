// Requests a second on one isolate, by wrk. Contenders take turns, so that they share the machine's moods.

import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { Failure, root, say } from "../scripts/lib/process.js";
import { targetDir } from "../scripts/lib/stamp.js";
import { FLOORS, PEERS, inLanes, page, start, zipf } from "./contenders.js";
import { format, median, percent } from "./report.js";

/** @typedef {import("./contenders.js").Rig} Rig */
/**
 * @typedef {object} Scenario
 * @property {string} name
 * @property {string[]} [rivals] Who runs beside Herdgate.
 * @property {number} [size]
 * @property {Record<string, string>} [request] Request headers, on top of a browser's.
 * @property {Record<string, string>} [response]
 * @property {object} [settings]
 * @property {number} [status]
 * @property {string[]} [paths]
 * @property {number} [warmUp] Milliseconds of load before the rounds, since the runtime optimises code as it runs.
 * @property {(rig: Rig) => Promise<unknown>} [prepare] Runs on Herdgate once it is warm.
 */

// Speed differs from one process to the next, and drifts from second to second. So each heat starts new
// processes, and the turns are short.
const HEATS = Number(process.env.BENCH_HEATS ?? 3);
const ROUNDS = 11;
const TURN_MS = 250;
const BROWSER = {
  "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/156.0.0.0 Safari/537.36",
  accept: "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
  "accept-encoding": "gzip, deflate, br, zstd",
  "accept-language": "en-GB,en;q=0.9",
  referer: "https://www.example.test/",
  "sec-ch-ua": '"Chromium";v="156", "Not A(Brand";v="99"',
  "sec-ch-ua-mobile": "?0",
  "sec-ch-ua-platform": '"Linux"',
  "sec-fetch-dest": "document",
  "sec-fetch-mode": "navigate",
  "sec-fetch-site": "same-origin",
  "upgrade-insecure-requests": "1",
};
const PATH = "/blog/2026/how-to-stop-a-stampede";
const COOKIES = { cookie: "_ga=GA1.2.1234567890.1700000000; _gid=GA1.2.987654321.1700000000; _fbp=fb.1.1700000000.42" };
const TAGS = "_ga _ga_X1Y2Z3 _gid _gcl_au _fbp _hjSessionUser_1 _hjSession_1 _clck _clsk _uetsid _uetvid intercom-id-a1 __stripe_mid __cf_bm";
const CONSENT = `OptanonConsent=${"groups=C0001%3A1%2CC0002%3A0&".repeat(34)}`;
/** A visitor with 2 KB of third parties' cookies, who has followed a campaign's link. */
const CAMPAIGN = {
  request: { cookie: [...TAGS.split(" ").map((name) => `${name}=${"1a".repeat(30)}`), CONSENT].join("; ") },
  paths: [`${PATH}?utm_source=newsletter&utm_medium=email&utm_campaign=spring&fbclid=IwAR2xk3vQ9mLp7ZtYh4NcBd8WsEuJf6`],
  settings: { ttl: "1h", ignore_query: ["...", "utm_*"] },
};

/** @param {Rig} rig */
async function purgeOtherPages(rig) {
  for (let batch = 0; batch < 100; batch++) {
    const files = Array.from({ length: 1000 }, (_, i) => `/gone/${batch}/${i}`);
    const reply = await rig.fetch("/_herdgate/purge", { method: "POST", headers: rig.admin, body: JSON.stringify({ files }) });
    if (reply.status !== 200) throw new Error(reply.text);
  }
}

/** @type {Scenario[]} */
const SIZES = [
  { name: "2 KB", rivals: [...FLOORS, ...PEERS] },
  { name: "100 KB", size: 100_000, rivals: [...FLOORS, ...PEERS] },
  { name: "1 MB", size: 1_000_000, rivals: [...FLOORS, ...PEERS] },
];

const [FLOOR, LOOKING] = ["floor (bytes)", "floor that looks for credentials"];

/** @type {Scenario[]} */
const KINDS = [
  { name: "Plain" },
  { name: "`max-age` without `public`", response: { "cache-control": "max-age=3600" }, rivals: [FLOOR, LOOKING] },
  { name: "2 KB of cookies and a campaign link", ...CAMPAIGN },
  { name: "The same, on a lifetime from a rule", ...CAMPAIGN, response: { "cache-control": "public" }, rivals: [FLOOR, LOOKING] },
  { name: "After 100,000 purges of other pages", prepare: purgeOtherPages },
  { name: "Cookies, checked against `bypass_cookies`", request: COOKIES, settings: { bypass_cookies: ["wordpress_logged_in_*", "session"] } },
  { name: "`Vary: Accept-Language`", response: { vary: "Accept-Language" } },
  { name: "50 rules, none matching", settings: { rules: Array.from({ length: 50 }, (_, i) => ({ path: [`/section-${i}/*`, `*.ext${i}`], ttl: 60 })) } },
  { name: "304", request: { "if-none-match": '"v1"' }, status: 304 },
  { name: "Range", request: { range: "bytes=100-1099" }, status: 206 },
  { name: "10,000 Zipf-distributed keys", size: 1000, paths: zipf(10_000, 50_000).map((rank) => `/item/${rank}`) },
];

/**
 * The requests a second over `ms`. wrk counts in whole seconds, so it is interrupted instead.
 * @param {Rig} rig
 * @param {Record<string, string>} headers
 * @param {string} pathsFile
 * @param {number} ms
 */
async function wrk(rig, headers, pathsFile, ms) {
  const flags = Object.entries({ Host: rig.options.host, ...headers }).flatMap(([name, value]) => ["-H", `${name}: ${value}`]);
  const args = ["-t1", "-c16", "-d60s", "-s", join(root, "bench/load.lua"), ...flags, rig.at(0).url, "--", pathsFile, String(Math.random())];
  const running = promisify(execFile)("wrk", args);
  running.child.stderr?.once("data", () => setTimeout(() => running.child.kill("SIGINT"), ms));
  const { stdout } = await running.catch((error) => {
    throw error.code === "ENOENT" ? new Failure("this needs wrk: apt-get install wrk, or brew install wrk") : error;
  });
  if (/Non-2xx|Socket errors/.test(stdout)) throw new Error(`requests failed under load:\n${stdout}`);
  return Number(/Requests\/sec:\s+([\d.]+)/.exec(stdout)?.[1]);
}

/**
 * Starts the contenders, and gives each one's requests a second in each round.
 * @param {Scenario} scenario
 * @param {string[]} names
 */
async function heat(scenario, names) {
  const { size = 2048, request, response, settings, status = 200, paths = [PATH], warmUp = 2500 } = scenario;
  const headers = { ...BROWSER, ...request };
  const pathsFile = join(targetDir, "bench-paths.txt");
  writeFileSync(pathsFile, paths.join("\n"));
  const answer = page(size, 3600, response);
  /** @type {Map<string, Rig>} */
  const rigs = new Map();
  try {
    for (const name of names) {
      const rig = await start(name, { bare: true, settings });
      rigs.set(name, rig);
      rig.origin.on("/*", (/** @type {{ headers: Record<string, string> }} */ call) => {
        rig.origin.calls.length = 0;
        if (call.headers["if-none-match"]) return { ...answer, status: 304, body: undefined };
        if (!call.headers.range) return answer;
        return { status: 206, headers: { ...answer.headers, "content-range": `bytes 100-1099/${size}` }, body: answer.body.slice(100, 1100) };
      });
      const distinct = [...new Set(paths)];
      await inLanes(distinct.length, 16, async (/** @type {number} */ i) => {
        const reply = await rig.fetch(distinct[i], { headers });
        if (reply.status !== status || (status === 200 && reply.text !== answer.body)) throw new Error(`${name} gave a wrong answer: ${reply.status}`);
      });
      if (name === "Herdgate") await scenario.prepare?.(rig);
      await wrk(rig, headers, pathsFile, warmUp);
    }
    /** @type {Record<string, number>[]} */
    const rounds = [];
    for (let round = 0; round < ROUNDS; round++) {
      const order = round % 2 ? [...rigs].reverse() : [...rigs];
      rounds.push({});
      for (const [name, rig] of order) rounds[round][name] = await wrk(rig, headers, pathsFile, TURN_MS);
    }
    return rounds;
  } finally {
    await Promise.all([...rigs.values()].map((rig) => rig.close()));
  }
}

/**
 * Each contender's requests a second, and Herdgate's share of the best of `baselines`, as medians over rounds.
 * @param {Scenario} scenario
 * @param {string[]} baselines
 */
async function race(scenario, baselines) {
  say(`throughput: ${scenario.name}`);
  /** @type {Record<string, number>[]} */
  const rounds = [];
  for (let i = 0; i < HEATS; i++) rounds.push(...(await heat(scenario, ["Herdgate", ...(scenario.rivals ?? baselines)])));
  const rate = (/** @type {string} */ name) => median(rounds.map((round) => round[name]));
  const [best] = baselines.toSorted((a, b) => rate(b) - rate(a));
  const share = (name = "Herdgate") => percent(median(rounds.map((round) => round[name] / round[best])));
  return { rate, baseline: rate(best), share };
}

/** @returns {Promise<import("./report.js").Table>} */
export async function hits() {
  const results = [];
  for (const scenario of SIZES) results.push(await race(scenario, FLOORS));
  /** @type {[string, number[]][]} */
  const rates = [["Floor", results.map(({ baseline }) => baseline)]];
  for (const name of ["Herdgate", ...PEERS]) rates.push([name, results.map(({ rate }) => rate(name))]);
  return {
    name: "hits",
    rows: [
      ["Requests a second", ...SIZES.map(({ name }) => name)],
      ...rates.map(([name, values]) => [name, ...values]),
      ["**Herdgate's share of the floor**", ...results.map(({ share }) => `**${share()}**`)],
    ],
    plot: { title: "Hits a second on one isolate, 2 KB body", bars: rates.map(([name, [small]]) => [name, small]) },
  };
}

/** @returns {Promise<import("./report.js").Table>} */
export async function kinds() {
  const rows = [];
  for (const scenario of KINDS) {
    const { rate, baseline, share } = await race(scenario, [FLOOR]);
    rows.push([scenario.name, rate("Herdgate"), baseline, scenario.rivals ? `${share()} (JavaScript: ${share(LOOKING)})` : share()]);
  }
  return { name: "kinds", rows: [["Kind of hit", "Herdgate", "Floor", "Share"], ...rows] };
}

/** @returns {Promise<import("./report.js").Table>} */
export async function bypass() {
  const rows = [];
  for (const scenario of [
    { name: "Bypassed by a rule, 2 KB", settings: { bypass: true } },
    { name: "Bypassed by a rule, 100 KB", size: 100_000, settings: { bypass: true } },
    { name: "`Cache-Control: private`, 2 KB", response: { "cache-control": "private" } },
    { name: "The same under `max_concurrency = 64`", response: { "cache-control": "private" }, settings: { origin: { max_concurrency: 64 } } },
  ]) {
    const { rate, baseline, share } = await race({ ...scenario, warmUp: 6000, rivals: ["forward", "gateway"] }, ["forward"]);
    rows.push([scenario.name, baseline, `${format(rate("gateway"))} (${share("gateway")})`, `${format(rate("Herdgate"))} (${share()})`]);
  }
  return { name: "bypass", rows: [["Requests a second", "Only forwards", "JavaScript gateway", "Herdgate"], ...rows] };
}
