// Reads the recipes out of docs/recipes.md.

import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readDevVars } from "../../bin/lib/settings.js";

const [, ...sections] = readFileSync(new URL("../../docs/recipes.md", import.meta.url), "utf8").split(/^## /m);

export const titles = sections.map((section) => section.split("\n")[0]);

/** The code block in `language` under a heading. */
export function block(title, language) {
  return sections[titles.indexOf(title)].split(`\`\`\`${language}\n`)[1].split("```")[0];
}

/** A recipe's `HERDGATE`, as wrangler reads it. */
export async function recipe(title) {
  const folder = mkdtempSync(join(tmpdir(), "herdgate-recipe-"));
  try {
    writeFileSync(join(folder, "wrangler.toml"), `[vars.HERDGATE]\n${block(title, "toml")}`);
    return (await readDevVars(join(folder, "wrangler.toml"))).HERDGATE;
  } finally {
    rmSync(folder, { recursive: true });
  }
}
