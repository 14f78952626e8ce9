// Runs the npm package http-cache-tests against the production Worker, and scores results as the suite's own pages do.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { getResults, runTests } from "http-cache-tests/client/runner.mjs";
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

/** Raw results for the untouched bundle with default settings: id to `true` or `[kind, message]`. */
export async function runSuite() {
  const server = await startServer();
  const rig = await startRig({ bare: true, upstream: `http://127.0.0.1:${server.address().port}` });
  try {
    // The suite pauses for 3 s between requests, with lifetimes of 2 s: small batches keep it from racing them.
    await runTests(groups, inSuite("node-fetch"), false, rig.isolates[0].url, 25);
    return getResults();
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
