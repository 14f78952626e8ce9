// Builds the Workers that these tests run, and calls their routes.

import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildDependant, bundle } from "../../scripts/lib/build.js";
import { root } from "../../scripts/lib/process.js";

/** The bundle of the Worker in a folder of the repository. It is deleted when the process ends. */
export async function built(folder) {
  if (existsSync(join(root, folder, "Cargo.toml"))) await buildDependant(folder);
  const output = mkdtempSync(join(tmpdir(), "herdgate-bundle-"));
  process.on("exit", () => rmSync(output, { recursive: true }));
  await bundle(join(root, folder), output);
  return output;
}

export const post = (body) => ({ method: "POST", body: JSON.stringify(body) });

/** `{ value }` or `{ error, own }`, where `own` says that the error is the very one that the closure gave. */
export async function call(isolate, name, body) {
  return (await isolate.fetch(`/call/${name}`, post(body))).json();
}
