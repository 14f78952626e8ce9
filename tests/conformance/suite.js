// Runs the npm package http-cache-tests against the production Worker, and scores results as the suite's own pages do.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { setBaseUrl, setFetch } from "http-cache-tests/client/config.mjs";
import { makeCacheTest, testResults } from "http-cache-tests/client/test.mjs";
import products from "http-cache-tests/results/index.mjs";
import handleConfig from "http-cache-tests/server/handle-config.mjs";
import handleState from "http-cache-tests/server/handle-state.mjs";
import handleTest from "http-cache-tests/server/handle-test.mjs";
import standard from "http-cache-tests/tests/index.mjs";
import surrogate from "http-cache-tests/tests/surrogate-control.mjs";
import { startRig } from "../rig/index.js";

/** As the suite's own command line and results page have them. */
const groups = [...standard, surrogate];
const inSuite = createRequire(import.meta.resolve("http-cache-tests/package.json"));
const HANDLERS = { config: handleConfig, state: handleState, test: handleTest };

/** How long the suite pauses to let a lifetime end. */
const PAUSE_MS = 3000;
/** Its shortest lifetime is 2 s, and so is the wait before a held copy stands in for a slow origin. */
const SLACK_MS = 1500;
const BATCH = 25;

/** The tests that apply to a shared cache, by id. */
export const tests = new Map(
  groups.flatMap((group) => group.tests).filter((test) => !test.browser_only).map((test) => [test.id, test]),
);

/** The raw results that the package holds for each proxy and CDN. */
export const published = products
  .filter(({ type }) => type !== "browser")
  .map(({ name, version, file }) => ({
    name: `${name} ${version}`,
    results: JSON.parse(readFileSync(inSuite.resolve(`./results/${file}`), "utf8")),
  }));

/** The suite's own server listens on every interface, so its handlers get a loopback one. */
async function startServer() {
  const server = createServer((request, response) => {
    const [, kind, ...segments] = request.url.split("?")[0].split("/");
    // A body in an unknown transfer coding ends only with its connection.
    const { socket } = request;
    response.on("finish", () => response.hasHeader("transfer-encoding") && socket.end());
    if (Object.hasOwn(HANDLERS, kind)) HANDLERS[kind](segments, request, response);
    else response.writeHead(404).end();
  });
  // Closing an idle connection would race with workerd reusing it.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server;
}

/** The number of each test's latest request, by the test's id. */
const lastRequest = new Map();

/**
 * The suite runs on the real clock. Runs these tests and returns those that a busy machine held up for so long that
 * their results, good or bad, say nothing.
 */
async function runOnce(list) {
  const delayed = [];
  const run = async (test) => {
    const start = performance.now();
    delete testResults[test.id];
    // A run writes its dates into the test.
    await makeCacheTest(structuredClone(test));
    // A test that fails ends at the request that failed.
    const done = testResults[test.id] === true ? test.requests : test.requests.slice(0, lastRequest.get(test.id) - 1);
    const pauses = done.filter((request) => "pause_after" in request).length;
    if (performance.now() - start > pauses * PAUSE_MS + SLACK_MS) delayed.push(test);
  };
  for (let from = 0; from < list.length; from += BATCH) await Promise.all(list.slice(from, from + BATCH).map(run));
  return delayed;
}

/** Raw results for the untouched bundle with default settings: id to `true` or `[kind, message]`. */
export async function runSuite() {
  const server = await startServer();
  const rig = await startRig({ bare: true, upstream: `http://127.0.0.1:${server.address().port}` });
  try {
    setFetch((url, init) => {
      const headers = new Map(Array.isArray(init?.headers) ? init.headers : []);
      lastRequest.set(headers.get("Test-ID"), Number(headers.get("Req-Num")));
      return inSuite("node-fetch")(url, init);
    });
    setBaseUrl(rig.isolates[0].url);
    let left = [...tests.values()];
    for (let round = 0; round < 5 && left.length > 0; round++) left = await runOnce(left);
    return testResults;
  } finally {
    await rig.close();
    server.close();
    server.closeAllConnections();
  }
}

/** A test passes if it and all that it depends on do. `alone` leaves the dependencies out. */
function passes(results, id, alone) {
  return results[id] === true && (alone || (tests.get(id).depends_on ?? []).every((other) => passes(results, other)));
}

/** For `required` and `optimal`: how many tests there are, how many passed, and the ids of the rest. */
export function score(results, { alone = false, among = () => true } = {}) {
  const tally = (kind) => {
    const ids = [...tests.keys()].filter((id) => (tests.get(id).kind ?? "required") === kind && among(id));
    const missed = ids.filter((id) => !passes(results, id, alone));
    return { total: ids.length, passed: ids.length - missed.length, missed };
  };
  return { required: tally("required"), optimal: tally("optimal") };
}
