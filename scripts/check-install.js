// npm run check:install [-- WAY...]: installs the crate and the npm package outside the checkout, as users would,
// and runs the examples on them in Miniflare. The two git ways install the last commit. The frameworks' ways install
// their dependencies from the registry.

import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { buildDependant, bundle } from "./lib/build.js";
import { Failure, root, run, say } from "./lib/process.js";
import { targetDir } from "./lib/stamp.js";
import { outputOf, withToolchain } from "./lib/toolchain.js";

/** @param {string} file */
const read = (file) => readFileSync(join(root, file), "utf8");
/** Test code has no types, and needs the newer Node. @param {string} file */
const fromTests = (file) => import(pathToFileURL(join(root, "tests", file)).href);

const { version } = JSON.parse(read("package.json"));
const repository = pathToFileURL(root).href.replace(/\/$/, "");
const commit = () => outputOf("git", "rev-parse", "HEAD");

const IN_NODE = `
  import assert from "node:assert/strict";
  import { Herdgate } from "herdgate";
  import { reset } from "herdgate/testing";
  const read = (value) => new Herdgate().value("key", { ttl: 60 }, () => value);
  assert.deepEqual([await read(1), await read(2), reset(), await read(3)], [1, 1, undefined, 3]);`;

/** @type {Record<string, (scratch: string) => Promise<void>>} */
const WAYS = {
  async "cargo-package"(scratch) {
    await run("cargo", ["package", "--no-verify", "--allow-dirty", `--target-dir=${scratch}`]);
    await run("tar", ["-xzf", `package/herdgate-${version}.crate`], { cwd: scratch });
    await useCrate(scratch, `{ path = "../herdgate-${version}" }`);
  },
  "cargo-git": (scratch) => useCrate(scratch, `{ git = "${repository}", rev = "${commit()}" }`),
  async "npm-pack"(scratch) {
    await usePackage(scratch, await pack(scratch), { PATH: pathWithoutRust(scratch) });
  },
  "npm-git": (scratch) => usePackage(scratch, `git+${repository}#${commit()}`, { CARGO_TARGET_DIR: targetDir }),
  vite: (scratch) => useFramework("vite", scratch),
  astro: (scratch) => useFramework("astro", scratch),
  sveltekit: (scratch) => useFramework("sveltekit", scratch),
};

await withToolchain(async () => {
  const { positionals } = parseArgs({ allowPositionals: true });
  const unknown = positionals.find((way) => !Object.hasOwn(WAYS, way));
  if (unknown) throw new Failure(`unknown way "${unknown}": choose from ${Object.keys(WAYS).join(", ")}`);
  for (const way of positionals.length > 0 ? positionals : Object.keys(WAYS)) {
    const scratch = mkdtempSync(join(tmpdir(), "herdgate-install-"));
    try {
      await WAYS[way](scratch);
      say(`${way}: works`);
    } finally {
      rmSync(scratch, { recursive: true, force: true });
    }
  }
});

/**
 * @param {string} scratch
 * @param {string} dependency
 */
async function useCrate(scratch, dependency) {
  const project = copyExample("rust", scratch);
  const profiles = read("Cargo.toml").replace(/^.*?(?=\[profile\.)/s, "");
  const manifest = read("examples/rust/Cargo.toml").replace('{ path = "../.." }', () => dependency);
  writeFileSync(join(project, "Cargo.toml"), `${manifest}\n${profiles}`);
  // The wasm-bindgen command is of the version in this lockfile.
  cpSync(join(root, "Cargo.lock"), join(project, "Cargo.lock"));
  await buildDependant(project);
  await runShop(project);
}

/**
 * @param {string} scratch
 * @param {string} source
 * @param {Record<string, string>} variables
 */
async function usePackage(scratch, source, variables) {
  const project = copyExample("typescript", scratch);
  const options = { cwd: project, env: { ...process.env, ...variables } };
  writeFileSync(join(project, "package.json"), '{ "private": true, "type": "module" }');
  await run("npm", ["install", "--no-audit", "--no-fund", `--prefix=${project}`, source], options);
  await runShop(project);

  for (const name of ["@cloudflare", "hono", "wrangler"]) {
    symlinkSync(join(root, "node_modules", name), join(project, "node_modules", name));
  }
  cpSync(join(root, "tests/library/types.ts"), join(project, "src/types.ts"));
  await run("tsc", [], options);
  // The types that wrangler writes name the shield's class.
  await run(join(project, "node_modules/wrangler/bin/wrangler.js"), ["types"], { ...options, stdio: ["ignore", "ignore", "inherit"] });
  const generated = { extends: "./tsconfig.json", compilerOptions: { types: [] }, include: ["src", "worker-configuration.d.ts"] };
  writeFileSync(join(project, "generated.json"), JSON.stringify(generated));
  await run("tsc", ["--project", "generated.json"], options);
  await run(process.execPath, ["--input-type=module", "--eval", IN_NODE], options);
  await run(join(project, "node_modules/.bin/herdgate"), ["check"], options);

  writeFileSync(join(project, "src/index.ts"), 'export { default, HerdgateShield } from "herdgate/worker";');
  await bundle(project, join(project, "proxy"));
  const rig = await (await fromTests("rig/index.js")).startRig({ bundle: join(project, "proxy") });
  try {
    const page = rig.origin.page({ headers: { "cache-control": "max-age=60" }, delay: 100 });
    const statuses = (await rig.burst(10, page.path)).map((/** @type {Response} */ reply) => reply.status);
    assert.deepEqual([new Set(statuses), page.calls.length], [new Set([200]), 1]);
  } finally {
    await rig.close();
  }
}

/** @param {string} scratch */
async function pack(scratch) {
  await run("npm", ["pack", "--silent", `--pack-destination=${scratch}`]);
  return join(scratch, `herdgate-${version}.tgz`);
}

/**
 * @param {string} name
 * @param {string} scratch
 */
async function useFramework(name, scratch) {
  const project = copyExample(name, scratch);
  const options = { cwd: project, env: { ...process.env, ASTRO_TELEMETRY_DISABLED: "1" } };
  await run("npm", ["install", "--no-audit", "--no-fund", `--prefix=${project}`, await pack(scratch)], options);
  await run("npm", ["run", "--if-present", "test"], options);
  await run("npm", ["run", "build"], options);
  await (await fromTests("library/framework.js")).checkFramework(project, options.env);
}

/**
 * @param {string} name
 * @param {string} scratch
 */
function copyExample(name, scratch) {
  const project = join(scratch, "shop");
  cpSync(join(root, "examples", name), project, { recursive: true, filter: (path) => !/\/(pkg|node_modules|\.wrangler|\.cloudflare)$/.test(path) });
  return project;
}

/** @param {string} project */
async function runShop(project) {
  await bundle(project, join(project, "dist"));
  await (await fromTests("library/shop.js")).checkShop(join(project, "dist"));
}

/**
 * A `PATH` with Node and npm, and with neither Rust nor a way to install it.
 * @param {string} scratch
 */
function pathWithoutRust(scratch) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const has = (/** @type {string} */ command) => (/** @type {string} */ folder) => existsSync(join(folder, command));
  const links = join(scratch, "bin");
  mkdirSync(links);
  for (const command of ["node", "npm", "sh", "tsc"]) {
    symlinkSync(join(folders.find(has(command)) ?? "", command), join(links, command));
  }
  return links;
}
