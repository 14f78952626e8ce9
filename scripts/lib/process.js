// Running other programs from the repository's scripts.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { fileURLToPath } from "node:url";

/** The repository's top folder. */
export const root = fileURLToPath(new URL("../..", import.meta.url));

/** A failure that is reported by its message alone, with no stack trace. */
export class Failure extends Error {}

/**
 * Reports progress, on stderr so that a command's own output can be piped.
 * @param {string} message
 */
export function say(message) {
  console.error(`herdgate: ${message}`);
}

/** Signals that end a script. Each is passed on to the program that the script is waiting for. */
export const STOP_SIGNALS = /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"]);

/**
 * Runs a program on this terminal and gives its exit status, as a shell would report it.
 * @param {string} command
 * @param {string[]} args
 * @param {import("node:child_process").SpawnOptions} [options]
 * @returns {Promise<number>}
 */
export async function exitStatus(command, args, options) {
  const child = spawn(command, args, { stdio: "inherit", ...options });
  const forward = (/** @type {NodeJS.Signals} */ signal) => child.kill(signal);
  for (const signal of STOP_SIGNALS) process.on(signal, forward);
  try {
    const [code, signal] = await once(child, "exit");
    return code ?? 128 + constants.signals[/** @type {NodeJS.Signals} */ (signal)];
  } catch (error) {
    throw new Failure(`cannot run ${command}: ${/** @type {Error} */ (error).message}`);
  } finally {
    for (const signal of STOP_SIGNALS) process.off(signal, forward);
  }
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
