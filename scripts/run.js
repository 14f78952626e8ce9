// node scripts/run.js COMMAND [ARGUMENT...]
//
// Runs a command with the project's Rust, Node, wasm-bindgen and npm packages on PATH.

import { Failure, exitStatus } from "./lib/process.js";
import { withToolchain } from "./lib/toolchain.js";

await withToolchain(async () => {
  const [command, ...args] = process.argv.slice(2);
  if (!command) throw new Failure("usage: node scripts/run.js COMMAND [ARGUMENT...]");
  return exitStatus(command, args);
});
