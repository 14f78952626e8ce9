import { readFileSync, writeFileSync } from "node:fs";
import { faultOf, findConfig, lacksNode, runtimeNotes, shieldOf, storageOf } from "../lib/config.js";
import { JSONC, TOML } from "../lib/edit.js";
import { Failure, UsageFailure } from "../lib/failure.js";
import { FLAG, TEXT, parse } from "../lib/options.js";
import { print, printJson } from "../lib/terminal.js";

export const help = `usage: herdgate init [FILE] [OPTIONS]

Adds the shield and the KV namespace to a wrangler configuration, and
nodejs_compat if its date lacks that. It keeps what is there, comments
included, and is safe to run twice.

  FILE           a configuration or its folder; the current folder by default
  --env NAME     add to this environment only; all of them by default
  --dry-run      say what would change, and write nothing
  --json         print JSON`;

const CLASS = "HerdgateShield";

/** @typedef {import("../lib/config.js").Config} Config */

/** @param {string[]} args */
export async function run(args) {
  const { values, positionals } = parse(args, { env: { ...TEXT, short: "e" }, "dry-run": FLAG, json: FLAG });
  if (positionals.length > 1) throw new UsageFailure("give one configuration");
  const file = findConfig(positionals[0] ?? ".");
  const { text, added, notes, main } = attempt(file, () => withHerdgate(file, values.env));
  const writes = added.length > 0 && !values["dry-run"];
  if (writes) attempt(file, () => writeFileSync(file, text));

  if (values.json) {
    printJson({ success: true, file, added, written: writes, notes });
    return 0;
  }
  print(added.length === 0 ? `${file} has Herdgate's bindings already.` : `${writes ? "Added" : "Would add"} to ${file}:`);
  for (const what of added) print(`  ${what}`);
  for (const note of notes) print(note);
  if (added.length > 0) {
    print("");
    print(`Export the shield's class from ${main ?? "the Worker's main module"}:`);
    print(`  export { ${CLASS} } from "herdgate";`);
  }
  return 0;
}

/**
 * @template T
 * @param {string} file
 * @param {() => T} work
 */
function attempt(file, work) {
  try {
    return work();
  } catch (error) {
    const { message, lineNumber } = /** @type {Error & { lineNumber?: number }} */ (error);
    throw new Failure(`${file}${lineNumber ? `:${lineNumber}` : ""}: ${message}`);
  }
}

/**
 * @param {string} file
 * @param {string} [only] the name of an environment
 */
function withHerdgate(file, only) {
  const format = file.endsWith(".toml") ? TOML : JSONC;
  const source = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(readFileSync(file));
  const bom = source.startsWith("\ufeff") ? "\ufeff" : "";
  let text = source.slice(bom.length);
  const { env = {}, main } = format.parse(text);
  const named = Object.keys(env);
  if (only && !named.includes(only)) throw new Error(`there is no environment "${only}". It has: ${named.join(", ") || "none"}`);

  const [added, notes] = [/** @type {string[]} */ ([]), new Set()];
  for (const name of only ? [only] : ["", ...named]) {
    const label = (/** @type {string[]} */ [first, second]) => (first === "env" ? ` [env.${second}]` : "");
    for (const { what, ...addition } of missing(format.parse(text), name)) {
      text = format.add(text, addition);
      added.push(what + label(addition.path));
    }
    const config = environment(format.parse(text), name);
    for (const note of [faultOf(config) ?? [], runtimeNotes(config)].flat()) notes.add(note[0].toUpperCase() + note.slice(1));
  }
  return { text: bom + text, added, notes: [...notes], main };
}

/**
 * An environment inherits the top level's migrations, exports and compatibility, and none of its bindings.
 * @param {Config} top
 * @param {string} name
 * @returns {Config}
 */
function environment(top, name) {
  return name ? { ...top, durable_objects: undefined, kv_namespaces: undefined, ...top.env[name] } : top;
}

/**
 * @param {Config} top
 * @param {string} name
 * @returns {Generator<import("../lib/edit.js").Addition & { what: string }>}
 */
function* missing(top, name) {
  const [config, own] = [environment(top, name), name ? ["env", name] : []];
  const { durable_objects: objects, kv_namespaces: namespaces = [], migrations = [], exports = {} } = config;
  const shield = shieldOf(config);
  if (!shield) {
    const value = { name: "HERDGATE_SHIELD", class_name: CLASS };
    yield { what: "the binding HERDGATE_SHIELD", path: [...own, "durable_objects", "bindings"], value, isItem: true };
  }

  const className = shield?.class_name ?? CLASS;
  const home = (/** @type {string} */ key) => [...(top.env?.[name]?.[key] ? own : []), key];
  if (shield?.script_name || storageOf(config, className)) {
    // The class is another Worker's, or is declared already.
  } else if (migrations.length === 0 && Object.keys(exports).length > 0) {
    const value = { type: "durable-object", storage: "sqlite" };
    yield { what: `the export ${className}`, path: [...home("exports"), className], value };
  } else {
    let number = 1;
    while (migrations.some((/** @type {{ tag: string }} */ { tag }) => tag === `herdgate-${number}`)) number++;
    const value = { tag: `herdgate-${number}`, new_sqlite_classes: [className] };
    yield { what: `the migration ${value.tag}, which creates ${className}`, path: home("migrations"), value, isItem: true };
  }

  // The strategy covers all of a Worker's objects, so with others there the choice is its owner's.
  const others = (objects?.bindings ?? []).filter((/** @type {unknown} */ binding) => binding !== shield);
  if (!objects?.code_update_strategy && !shield?.script_name && others.length === 0) {
    const what = "a code_update_strategy, so that a deploy reaches the shield at once";
    yield { what, path: [...own, "durable_objects", "code_update_strategy"], value: { mode: "immediate" } };
  }
  if (!namespaces.some((/** @type {{ binding: string }} */ { binding }) => binding === "HERDGATE_KV")) {
    const what = "the binding HERDGATE_KV, whose namespace wrangler creates at the next deploy";
    yield { what, path: [...own, "kv_namespaces"], value: { binding: "HERDGATE_KV" }, isItem: true };
  }
  if (lacksNode(config) && !config.compatibility_flags?.includes("no_nodejs_compat")) {
    const what = "the flag nodejs_compat, by which values in JavaScript keep within their limits";
    yield { what, path: home("compatibility_flags"), value: "nodejs_compat", isItem: true };
  }
}
