// npm's `prepare`: builds pkg/ when the package is packed, published, or installed from git or from a folder.
// npm also runs it for `npm ci` and `npm install` in the checkout, which must not wait for a compiler.

import { realpathSync } from "node:fs";
import { buildPackage } from "./lib/build.js";
import { root } from "./lib/process.js";
import { withToolchain } from "./lib/toolchain.js";

const { npm_command: command = "", npm_config_local_prefix: project = root } = process.env;
const isOwnInstall = realpathSync(project) === realpathSync(root) && !["pack", "publish"].includes(command);

if (!isOwnInstall) await withToolchain(buildPackage);
