import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { digestAt } from "../lib/direct.js";
import { Failure, UsageFailure } from "../lib/failure.js";
import { TEXT, parse } from "../lib/options.js";
import { SITE_HELP, SITE_OPTIONS, Site } from "../lib/site.js";
import { counted, figure, print, printJson } from "../lib/terminal.js";

export const help = `usage: herdgate doctor [URL] [OPTIONS]

Checks a live deployment in under 20 s: bindings, settings, stores, distances,
a fill, a burst and a purge. It stores and purges only keys of its own. The exit
status is 1 if a check fails, and 0 if there are only warnings.

  URL            a page to fetch from the origin a few times; / by default
  --origin URL   the origin's own name or address: fetch the page from there
                 too, and see that a fill has the same bytes
${SITE_HELP}

  herdgate doctor https://example.com/pricing`;

/** With the start of the process, this keeps a run under 20 s. */
const DEADLINE = 18_000;
const BURST = 12;
/** For the round of reads that sees a purge, on top of `purge_lag`. */
const SLACK = 2000;
const MARKS = { pass: "ok  ", warning: "warn", failure: "FAIL" };

/** @typedef {{ name: string, status: keyof typeof MARKS, message: string, remedy?: string | null }} Check */
/** @typedef {(route: string, body?: object) => ReturnType<Site["exchange"]>} Ask */

/** @param {string[]} args */
export async function run(args) {
  const { values, positionals } = parse(args, { ...SITE_OPTIONS, origin: TEXT });
  if (positionals.length > 1) throw new UsageFailure("give one URL");
  const [given = "/"] = positionals.map((text) => text.trim());
  const isHost = !/^(\/|https?:)/i.test(given);
  const site = new Site(values.site ?? (isHost ? given : undefined), positionals);
  const url = URL.parse(isHost ? `//${given}` : given, site.origin);
  if (!url) throw new UsageFailure(`"${given}" is not a URL such as https://example.com/page, or a path that starts with /`);
  const origin = values.origin === undefined ? undefined : URL.parse(values.origin);
  if (origin === null || (origin && !/^https?:$/.test(origin.protocol))) throw new UsageFailure("--origin takes a URL such as https://origin.example.com");
  const checks = await examine(site, url, origin);

  const count = (/** @type {string} */ status) => checks.filter((check) => check.status === status).length;
  if (values.json) {
    printJson({ success: count("failure") === 0, site: site.origin, checks });
  } else {
    const width = Math.max(...checks.map(({ name }) => name.length));
    for (const { name, status, message, remedy } of checks) {
      const [first, ...rest] = [message, remedy ?? []].flat().join("\n").split("\n");
      print(`${MARKS[status]}  ${name.padEnd(width)}  ${first}`);
      for (const line of rest) print(`${" ".repeat(width + 8)}${line}`);
    }
    print("");
    print(`${site.origin}: ${counted(count("failure"), "failure")}, ${counted(count("warning"), "warning")}.`);
  }
  return count("failure") === 0 ? 0 : 1;
}

/**
 * @param {Site} site
 * @param {URL} page
 * @param {URL} [origin]
 * @returns {Promise<Check[]>}
 */
async function examine(site, page, origin) {
  const end = performance.now() + DEADLINE;
  const left = () => Math.max(0, Math.floor(end - performance.now()));
  /** @type {Ask} */
  const ask = (route, body) => {
    site.timeout = left();
    return site.exchange(route, body);
  };
  /** @type {any} */
  let setup;
  const first = await attempt("worker", "Check the route, the token and the settings, and deploy again.", async () => {
    setup = (await ask("doctor", { step: "setup" })).answer;
    return setup.checks;
  });
  if (!setup) return first;
  const again = "Run the doctor again, and read the Worker's log.";
  const rest = await Promise.all([
    setup.has_shield ? attempt("connections", again, async () => (await ask("doctor", { step: "connections" })).answer.checks) : [],
    attempt("origin", again, async () => {
      const { checks, sha256 } = (await ask("doctor", { step: "origin", url: page.pathname + page.search })).answer;
      return origin ? [...checks, await unaltered(sha256, () => digestAt(origin, page, left()))] : checks;
    }),
    attempt("in-front", again, () => inFront(ask)),
    attempt("burst", again, () => burstAndPurge(ask, setup, left)),
  ]);
  return [...first, ...rest.flat()];
}

/**
 * @param {string} name
 * @param {string} remedy for a call that fails
 * @param {() => Promise<Check[]>} work
 * @returns {Promise<Check[]>}
 */
function attempt(name, remedy, work) {
  return work().catch((error) => {
    if (!(error instanceof Failure)) throw error;
    return [{ name, status: "failure", message: error.message, remedy }];
  });
}

/**
 * Compares a fill's body with what the origin sends to this machine.
 * @param {number[] | null | undefined} filled its SHA-256
 * @param {() => Promise<Buffer>} fetchOwn
 * @returns {Promise<Check>}
 */
async function unaltered(filled, fetchOwn) {
  const name = "unaltered";
  /** @type {(message: string, remedy: string) => Check} */
  const untried = (message, remedy) => ({ name, status: "warning", message, remedy });
  if (!filled) return untried("There was no whole fill of up to 1 MiB to compare.", "See the lines above, or give a smaller page.");
  try {
    const own = await fetchOwn();
    if (own.equals(Buffer.from(filled))) return { name, status: "pass", message: "A fill has the bytes that the origin sends to this machine." };
    if (!own.equals(await fetchOwn())) return untried("The page differs at each request, so it cannot be compared.", "Give a page that stays the same.");
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    return untried(error.message, "Run the doctor from a machine that the origin admits.");
  }
  const remedy = "Turn off what rewrites bodies in the origin's zone, such as Email Address Obfuscation, Rocket Loader or Polish.";
  return { name, status: "failure", message: "A fill's body differs from the one that the origin sends to this machine.", remedy };
}

/**
 * Asks twice for a random number that any cache may keep for a few seconds.
 * @param {Ask} ask
 * @returns {Promise<Check[]>}
 */
async function inFront(ask) {
  const [name, route] = ["in-front", `doctor?${randomUUID()}`];
  const [first, second] = [await ask(route), await ask(route)];
  if (first.answer.nonce === second.answer.nonce) {
    const message = "A cache in front of the Worker answers for it, and so misses Herdgate's purges and refreshes.";
    return [{ name, status: "failure", message, remedy: "Turn Workers Cache off for this Worker, and any other cache before it." }];
  }
  const seen = second.headers.get("cache-control");
  if (seen !== second.answer.cache_control) {
    const message = `The Worker sent Cache-Control: ${second.answer.cache_control}, but ${seen ?? "none"} arrived.`;
    return [{ name, status: "warning", message, remedy: `Set the zone's Browser Cache TTL to "Respect Existing Headers".` }];
  }
  return [{ name, status: "pass", message: "Nothing in front of the Worker caches its answers or changes their lifetimes." }];
}

/**
 * Reads a value of the doctor's own, each fill of which gives another number.
 * @param {Ask} ask
 * @param {{ has_shield: boolean, purge_lag_ms: number }} setup
 * @param {() => number} left milliseconds
 * @returns {Promise<Check[]>}
 */
async function burstAndPurge(ask, { has_shield, purge_lag_ms: lag }, left) {
  const id = randomUUID();
  const burst = async () => {
    const replies = await Promise.all(Array.from({ length: BURST }, () => ask("doctor", { step: "value", id })));
    return replies.map(({ answer }) => answer);
  };
  const answers = await burst();
  const [fills, isolates] = ["fill", "isolate"].map((field) => new Set(answers.map((answer) => answer[field])));
  const message = `${BURST} requests at once, in ${counted(isolates.size, "isolate")}, cost ${counted(fills.size, "fetch", "fetches")}.`;
  /** @type {Check} */
  const check =
    fills.size === 1
      ? { name: "burst", status: "pass", message }
      : { name: "burst", status: "failure", message, remedy: "Isolates share a fill through the shield: see its line above." };
  if (!has_shield) return [check];

  const purge = await attempt("purge", "Purges need the shield: see its line above.", async () => {
    const start = performance.now();
    await ask("purge", { keys: [answers[0].key] });
    const durable = performance.now();
    for (;;) {
      const asked = performance.now();
      if (!(await burst()).some(({ fill }) => fills.has(fill))) {
        const [first, all] = [durable, asked].map((at) => figure(Math.round(at - start)));
        return [{ name: "purge", status: "pass", message: `A purge was durable in ${first} ms, and in force for ${BURST} requests within ${all} ms.` }];
      }
      const still = `A purged value was still served after ${figure(Math.round(asked - durable))} ms, with a purge_lag of ${figure(lag)} ms.`;
      if (asked - durable > lag + SLACK) return [{ name: "purge", status: "failure", message: still, remedy: "Look for shield errors in the Worker's log." }];
      if (left() < 2 * SLACK) return [{ name: "purge", status: "warning", message: still, remedy: "That is allowed, but too long for the doctor to see the end of." }];
      await sleep(Math.min(lag / 5, 1000));
    }
  });
  return [check, ...purge];
}
