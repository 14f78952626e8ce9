import { isIP } from "node:net";
import { findConfig, runtimeNotes, shieldOf } from "../lib/config.js";
import { UsageFailure } from "../lib/failure.js";
import { FLAG, TEXT, parse } from "../lib/options.js";
import { asText, checkConfig } from "../lib/settings.js";
import { print, printJson } from "../lib/terminal.js";

export const help = `usage: herdgate check [FILE] [OPTIONS]

Checks HERDGATE and ORIGIN in a wrangler configuration with the Worker's own
code, and the compatibility date and the shield's class, before a deploy. It
needs wrangler installed, and no network or token.

  FILE           a configuration or its folder; the current folder by default
  --env NAME     check this environment only; all of them by default
  --json         print JSON`;

const VARIABLE_BYTES = 5 << 10;

/** @param {string[]} args */
export async function run(args) {
  const { values, positionals } = parse(args, { env: { ...TEXT, short: "e" }, json: FLAG });
  if (positionals.length > 1) throw new UsageFailure("give one configuration");
  const file = findConfig(positionals[0] ?? ".");
  const checked = (await checkConfig(file, values.env)).map((each) => ({ ...each, notes: notes(each) }));
  if (values.json) {
    printJson({ success: true, file, environments: checked.map(({ env, notes }) => ({ name: env || null, notes })) });
    return 0;
  }
  for (const { source, notes, warnings } of checked) {
    print(`${source}: the settings are ${warnings.length > 0 ? "accepted, but may not be safe" : "valid"}.`);
    for (const note of notes) print(`  ${note}`);
  }
  return 0;
}

/**
 * What is allowed, but often not meant.
 * @param {Awaited<ReturnType<typeof checkConfig>>[number]} environment
 */
function notes({ env, config, warnings }) {
  const { vars } = config;
  const inherits = env ? " An environment inherits no vars." : "";
  return [
    ...warnings,
    vars.HERDGATE === undefined && `There is no HERDGATE under vars, so the defaults apply.${inherits}`,
    !shieldOf(config) && "HERDGATE_SHIELD is not bound: fills are shared per isolate only, and purges and counters are off.",
    Buffer.byteLength(asText(vars.HERDGATE) ?? "") > VARIABLE_BYTES && "HERDGATE is over 5 KB, which is Cloudflare's limit for a variable. One rule can list many paths.",
    isAddress(vars.ORIGIN) && "ORIGIN is an IP address, which works locally but not on Cloudflare. Give the server a DNS name.",
    "HERDGATE_TOKEN" in vars && "HERDGATE_TOKEN is in plain text. Use: npx wrangler secret put HERDGATE_TOKEN",
    ...runtimeNotes(config),
  ].filter((note) => note !== false);
}

/** @param {unknown} origin */
function isAddress(origin) {
  return isIP(URL.parse(String(origin))?.hostname.replace(/^\[|\]$/g, "") ?? "") !== 0;
}
