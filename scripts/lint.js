// npm run lint [-- rust | js]: runs every linter, then names those that failed.

import { parseArgs } from "node:util";
import { buildDemo, buildPkg } from "./lib/build.js";
import { Failure, exitStatus, root, say } from "./lib/process.js";
import { WASM_TARGET, withToolchain } from "./lib/toolchain.js";

const CLIPPY = ["--workspace", "--all-targets", "--all-features", "--", "--deny=warnings"];
const LINTERS = new Map([
  [
    "rust",
    [
      ["cargo", "fmt", "--all", "--check"],
      ["cargo", "clippy", ...CLIPPY],
      ["cargo", "clippy", `--target=${WASM_TARGET}`, ...CLIPPY],
    ],
  ],
  [
    "js",
    [
      ["oxlint", "--deny-warnings"],
      ["tsc", "--project", "tsconfig.json"],
      ["tsc", "--project", "tsconfig.worker.json"],
      ["tsc", "--project", "tsconfig.www.json"],
      ["tsc", "--project", "examples/typescript"],
    ],
  ],
]);

await withToolchain(async () => {
  const { positionals } = parseArgs({ allowPositionals: true });
  const languages = positionals.length > 0 ? positionals : [...LINTERS.keys()];
  const linters = languages.flatMap((language) => {
    const commands = LINTERS.get(language);
    if (!commands) throw new Failure(`unknown language "${language}": choose rust or js`);
    return commands;
  });
  if (languages.includes("js")) {
    // tsc reads the declarations that wasm-bindgen writes.
    await buildPkg();
    await buildDemo();
  }

  const failed = [];
  for (const [command, ...args] of linters) {
    const line = [command, ...args].join(" ");
    say(line);
    const status = await exitStatus(command, args, { cwd: root });
    if (status > 128) return status; // Interrupted.
    if (status !== 0) failed.push(line);
  }
  if (failed.length > 0) throw new Failure(`these failed:\n  ${failed.join("\n  ")}`);
  return 0;
});
