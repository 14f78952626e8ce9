// Skips a build step whose inputs and output are what they were when it last ran.

import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { root } from "./process.js";

export const targetDir = resolve(root, process.env.CARGO_TARGET_DIR || "target");

/**
 * @typedef {object} Step
 * @property {string[]} inputs files and folders, from the repository's top folder
 * @property {string} output a folder, likewise
 * @property {string} [flavour] whatever else decides the output
 */

/**
 * Calls `build` unless the step's output is current. Contents are compared, not times, so a checkout or a
 * rebase that changes nothing costs nothing.
 * @param {Step} step
 * @param {() => Promise<void>} build
 */
export async function unlessCurrent({ inputs, output, flavour = "" }, build) {
  const file = join(targetDir, "stamps", output, "stamp");
  // Read before the build: an edit made while it runs must cause another.
  const before = digest(inputs);
  const stamp = () => `${flavour}\n${before}\n${digest([output])}\n`;
  if (existsSync(file) && readFileSync(file, "utf8") === stamp()) return;
  await build();
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, stamp());
}

/** @param {string[]} paths */
function digest(paths) {
  const hash = createHash("sha256");
  for (const file of paths.flatMap(filesUnder)) {
    const bytes = readFileSync(resolve(root, file));
    hash.update(`${file}\0${bytes.length}\0`).update(bytes);
  }
  return hash.digest("hex");
}

/**
 * @param {string} path
 * @returns {string[]}
 */
function filesUnder(path) {
  const stats = statSync(resolve(root, path), { throwIfNoEntry: false });
  if (!stats?.isDirectory()) return stats ? [path] : [];
  return readdirSync(resolve(root, path))
    .toSorted()
    .flatMap((name) => filesUnder(join(path, name)));
}
