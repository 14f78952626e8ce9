// Running other programs from the repository's scripts.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { fileURLToPath } from "node:url";
import { Failure } from "../../bin/lib/failure.js";

/** The repository's top folder. */
export const root = fileURLToPath(new URL("../..", import.meta.url));

export { Failure };

/**
 * Reports progress, on stderr so that a command's own output can be piped.
 * @param {string} message
 */
export function say(message) {
  console.error(`herdgate: ${message}`);
}

const STOP_SIGNALS = /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"]);

/**
 * Waits for a child and gives its exit status, as a shell would report it. A signal to stop is passed on, so
 * that the child never outlives this process.
 * @param {import("node:child_process").ChildProcess} child
 * @returns {Promise<number>}
 */
export async function waitFor(child) {
  // wrangler cleans up after SIGINT and SIGTERM only.
  const forward = (/** @type {NodeJS.Signals} */ signal) => child.kill(signal === "SIGHUP" ? "SIGTERM" : signal);
  for (const signal of STOP_SIGNALS) process.on(signal, forward);
  try {
    const [code, signal] = await once(child, "exit");
    return code ?? 128 + constants.signals[/** @type {NodeJS.Signals} */ (signal)];
  } catch (error) {
    throw new Failure(`cannot run ${child.spawnfile}: ${/** @type {Error} */ (error).message}`);
  } finally {
    for (const signal of STOP_SIGNALS) process.off(signal, forward);
  }
}

/**
 * Runs a program on this terminal and gives its exit status.
 * @param {string} command
 * @param {string[]} args
 * @param {import("node:child_process").SpawnOptions} [options]
 */
export function exitStatus(command, args, options) {
  return waitFor(spawn(command, args, { stdio: "inherit", ...options }));
}

/**
 * Runs a program in the repository's top folder and fails unless it succeeds.
 * @param {string} command
 * @param {string[]} args
 * @param {import("node:child_process").SpawnOptions} [options]
 */
export async function run(command, args, options) {
  const status = await exitStatus(command, args, { cwd: root, ...options });
  if (status !== 0) throw new Failure(`\`${[command, ...args].join(" ")}\` failed with status ${status}`);
}
