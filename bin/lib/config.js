// What Herdgate needs of a wrangler configuration, apart from its settings.

import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { Failure } from "./failure.js";

/** In the order in which wrangler looks for them. */
const NAMES = ["wrangler.json", "wrangler.jsonc", "wrangler.toml"];
const OLDEST_DATE = "2025-05-05";
/** From this date on, nodejs_compat is the default. */
const NODE_DATE = "2026-08-04";

/** @typedef {Record<string, any>} Config one environment, with what it inherits */

/** @param {string} path a configuration or its folder */
export function findConfig(path) {
  if (!existsSync(path)) throw new Failure(`${path} does not exist`);
  if (!statSync(path).isDirectory()) {
    // wrangler reads a file with any other name as an empty configuration.
    if (/\.(toml|jsonc?)$/.test(path)) return path;
    throw new Failure(`${path} is not a name that wrangler reads: it must end in .toml, .json or .jsonc`);
  }
  const file = NAMES.map((name) => join(path, name)).find(existsSync);
  if (file) return file;
  throw new Failure(`${path === "." ? "this folder" : path} has none of ${NAMES.join(", ")}`);
}

/**
 * @param {Config} config
 * @returns {{ class_name: string, script_name?: string } | undefined}
 */
export function shieldOf(config) {
  return config.durable_objects?.bindings?.find((/** @type {{ name: string }} */ { name }) => name === "HERDGATE_SHIELD");
}

/**
 * The storage that a class is declared with, if it is declared.
 * @param {Config} config
 * @param {string} className
 * @returns {string | undefined}
 */
export function storageOf({ exports, migrations = [] }, className) {
  const classes = new Map();
  for (const step of migrations) {
    for (const name of step.deleted_classes ?? []) classes.delete(name);
    for (const { from, to } of step.renamed_classes ?? []) classes.set(to, classes.get(from)).delete(from);
    for (const { to } of step.transferred_classes ?? []) classes.set(to, "transferred");
    for (const name of step.new_classes ?? []) classes.set(name, "legacy-kv");
    for (const name of step.new_sqlite_classes ?? []) classes.set(name, "sqlite");
  }
  return exports?.[className]?.storage ?? classes.get(className);
}

/**
 * Why Herdgate cannot work under this configuration, if it cannot.
 * @param {Config} config
 */
export function faultOf(config) {
  const date = config.compatibility_date;
  if (date < OLDEST_DATE) return `the compatibility_date ${date} is too old for Herdgate. Set it to ${OLDEST_DATE} or later.`;
  const shield = shieldOf(config);
  if (shield && !shield.script_name && storageOf(config, shield.class_name) === "legacy-kv") {
    const cure = config.exports?.[shield.class_name] ? 'Give it storage = "sqlite"' : "List it under new_sqlite_classes, not new_classes";
    return `${shield.class_name} needs SQLite storage. ${cure}. If it is deployed already, that takes a class with a new name.`;
  }
  return undefined;
}

/**
 * Whether AsyncLocalStorage is missing, by which the npm package tells a nested value from its siblings.
 * @param {Config} config
 */
export function lacksNode({ compatibility_date: date, compatibility_flags: flags = [] }) {
  return flags.includes("no_nodejs_compat") || (date < NODE_DATE && !flags.includes("nodejs_compat"));
}

/**
 * What works, but less well than it could.
 * @param {Config} config
 */
export function runtimeNotes(config) {
  const { mode, max_delay: delay = 300 } = config.durable_objects?.code_update_strategy ?? {};
  const shield = shieldOf(config);
  const keepsOldCode = shield && !shield.script_name && mode !== "immediate" && delay > 30;
  return [
    lacksNode(config) && "Warning: values in JavaScript need the flag nodejs_compat. Without it they can pass max_concurrency, or wait for each other until they time out.",
    keepsOldCode && `After a deploy the shield can run its old code for ${delay} s. Set durable_objects.code_update_strategy to mode "immediate".`,
  ].filter((note) => typeof note === "string");
}
