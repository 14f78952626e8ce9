// Reads settings as wrangler does, and has the Rust code judge them. Needs pkg/.

import { faultOf } from "./config.js";
import { Failure } from "./failure.js";

/**
 * Fails unless the Worker would accept these variables. Gives a warning for each risk in them.
 * @param {Record<string, unknown>} vars
 * @param {string} source where they came from, for the message
 */
export async function checkVars({ HERDGATE, ORIGIN }, source) {
  const { check } = await wasm();
  try {
    return check(asText(HERDGATE), asText(ORIGIN)).split("\n").filter(Boolean).map((risk) => `Warning: ${risk}.`);
  } catch (error) {
    throw new Failure(`${source}: ${/** @type {Error} */ (error).message}`);
  }
}

/**
 * Checks one environment of a wrangler configuration, or else all: a build command is not told which is deployed.
 * @param {string} file
 * @param {string} [only] the name of an environment
 */
export async function checkConfig(file, only) {
  const named = (await readConfig(file)).definedEnvironments ?? [];
  if (only && !named.includes(only)) {
    throw new Failure(`${file} has no environment "${only}". It has: ${named.join(", ") || "none"}`);
  }
  const checked = [];
  for (const env of only ? [only] : ["", ...named]) {
    const config = await readConfig(file, env);
    const source = env ? `${file} [env.${env}]` : file;
    const warnings = await checkVars(config.vars, source);
    const fault = faultOf(config);
    if (fault) throw new Failure(`${source}: ${fault}`);
    checked.push({ env, source, config, warnings });
  }
  return checked;
}

/**
 * @param {string} file
 * @param {string} [env] a named environment; the top level if empty
 */
async function readConfig(file, env = "") {
  const { unstable_readConfig } = await wrangler();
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
  const { unstable_getVarsForDev } = await wrangler();
  const { configPath, vars } = await readConfig(file);
  const bindings = unstable_getVarsForDev(configPath, undefined, vars, undefined, true);
  return Object.fromEntries(Object.entries(bindings).map(([name, { value }]) => [name, value]));
}

/** @param {unknown} value */
export function asText(value) {
  return typeof value === "string" || value === undefined ? value : JSON.stringify(value);
}

/** The Worker's own code. */
export function wasm() {
  return needed(import("../../js/check.js"), "the wasm is not built: run npm run build");
}

function wrangler() {
  return needed(import("wrangler"), "reading a configuration needs wrangler: npm install --save-dev herdgate wrangler");
}

/**
 * @template T
 * @param {Promise<T>} module
 * @param {string} advice what to do if it is missing
 */
function needed(module, advice) {
  return module.catch((error) => {
    throw error.code === "ERR_MODULE_NOT_FOUND" ? new Failure(advice) : error;
  });
}
