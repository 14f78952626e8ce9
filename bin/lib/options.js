// Reading a command line.

import { parseArgs } from "node:util";
import { UsageFailure } from "./failure.js";

export const TEXT = /** @type {const} */ ({ type: "string" });
export const TEXTS = /** @type {const} */ ({ type: "string", multiple: true });
export const FLAG = /** @type {const} */ ({ type: "boolean" });

/**
 * @template {import("node:util").ParseArgsOptionsConfig} T
 * @param {string[]} args
 * @param {T} options
 */
export function parse(args, options) {
  try {
    return parseArgs({ args, options, allowPositionals: true });
  } catch (error) {
    const known = Object.keys(options).map((name) => `--${name}`);
    const [cause] = /** @type {Error} */ (error).message.split(". ");
    throw new UsageFailure(`${cause}\nThe options are ${known.join(", ")} and --help.`);
  }
}

/**
 * @param {string} name
 * @param {string} text
 * @param {number} min
 * @param {number} max
 */
export function wholeNumber(name, text, min, max) {
  const number = /^\d+$/.test(text.trim()) ? Number(text) : NaN;
  if (number >= min && number <= max) return number;
  throw new UsageFailure(`--${name} is "${text}", but must be a whole number from ${min} to ${max}`);
}
