// Reads settings as wrangler does, and has the Rust code judge them. Needs pkg/.

import { Failure } from "./process.js";

/**
 * Fails unless the Worker would accept these variables.
 * @param {Record<string, unknown>} vars
 * @param {string} source where they came from, for the message
 */
export async function checkVars({ HERDGATE, ORIGIN }, source) {
  const { check } = await import("../../js/check.js");
  try {
    check(asText(HERDGATE), asText(ORIGIN));
  } catch (error) {
    throw new Failure(`${source}: ${/** @type {Error} */ (error).message}`);
  }
}

/**
 * Checks every environment of a wrangler configuration: a build command is not told which one is deployed.
 * @param {string} file
 */
export async function checkConfig(file) {
  const top = await readConfig(file);
  await checkVars(top.vars, file);
  for (const env of top.definedEnvironments ?? []) {
    await checkVars((await readConfig(file, env)).vars, `${file} [env.${env}]`);
  }
}

/**
 * @param {string} file
 * @param {string} [env] a named environment; the top level if empty
 */
async function readConfig(file, env = "") {
  const { unstable_readConfig } = await import("wrangler");
  try {
    return unstable_readConfig({ config: file, env }, { hideWarnings: true });
  } catch (error) {
    const { message, location } = /** @type {Error & { location?: { line: number } }} */ (error);
    throw new Failure(`${file}${location ? `:${location.line}` : ""}: ${message}`);
  }
}

/**
 * The variables that `wrangler dev` would use: a configuration's own, overridden by .dev.vars.
 * @param {string} file
 * @returns {Promise<Record<string, unknown>>}
 */
export async function readDevVars(file) {
  const { unstable_getVarsForDev } = await import("wrangler");
  const { configPath, vars } = await readConfig(file);
  const bindings = unstable_getVarsForDev(configPath, undefined, vars, undefined, true);
  return Object.fromEntries(Object.entries(bindings).map(([name, { value }]) => [name, value]));
}

/** @param {unknown} value */
function asText(value) {
  return typeof value === "string" || value === undefined ? value : JSON.stringify(value);
}
