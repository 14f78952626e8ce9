// A throwaway copy of the checkout, where a test can edit files and run the commands as a user would.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, cpSync, existsSync, mkdtempSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { root } from "../../scripts/lib/process.js";
import { targetDir } from "../../scripts/lib/stamp.js";

const SOURCES = ["Cargo.toml", "Cargo.lock", "package.json", "package-lock.json", "wrangler.toml"];
const MEMBERS = ["bench/values", "examples/rust", "tests/library/rust"];
const FOLDERS = ["bin", "demo", "js", "scripts", "src", "www", "pkg", "pkg-proxy", "dist", ...MEMBERS];

let built = false;

/** With `build`, the copy holds current build output, so nothing is compiled in it. */
export function checkout(t, { build = true } = {}) {
  if (build && !built) {
    execFileSync(process.execPath, ["scripts/build.js"], { cwd: root, stdio: ["ignore", "ignore", "inherit"] });
    built = true;
  }
  const dir = realpathSync(mkdtempSync(join(tmpdir(), "herdgate test ")));
  const path = (...parts) => join(dir, ...parts);
  for (const name of [...SOURCES, ...FOLDERS].filter((name) => existsSync(join(root, name)))) {
    cpSync(join(root, name), path(name), { recursive: true });
  }
  if (build) cpSync(join(targetDir, "stamps"), path("target/stamps"), { recursive: true });
  symlinkSync(join(root, "node_modules"), path("node_modules"));

  const running = [];
  t.after(async () => {
    await Promise.all(running.map((command) => command.stop()));
    rmSync(dir, { recursive: true, force: true });
  });

  /** Starts a program. `done` waits for everything that holds its output open, so for its children too. */
  function launch(program, args, env) {
    const child = spawn(program, args, { cwd: dir, env: { ...process.env, CARGO_TARGET_DIR: "", ...env } });
    let output = "";
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk) => child.emit("output", (output += chunk)));
    }
    const done = once(child, "close").then(([status]) => ({ status, output }));
    const command = {
      done,
      stop: (signal = "SIGTERM") => (child.kill(signal), done),
      printed: (pattern) =>
        new Promise((resolve, reject) => {
          child.on("output", () => pattern.test(output) && resolve(output));
          done.then(() => reject(new Error(`ended without printing ${pattern}:\n${output}`)));
        }),
    };
    running.push(command);
    return command;
  }

  return {
    path,
    launch,
    append: (file, text) => appendFileSync(path(file), text),
    npm: (script, ...args) => launch("npm", ["run", "--silent", script, "--", ...args]).done,
    /** What `npm start` runs, on a free port, once it says that it is ready. */
    async start(...args) {
      const { stop, printed } = launch(process.execPath, ["scripts/start.js", "--port=0", ...args]);
      const output = await printed(/Ctrl-C/);
      return { stop, output, url: output.match(/running at (\S+)/)[1], stampede: output.match(/curl .*/)[0] };
    },
  };
}

/** Listens on a free loopback port until the test ends, and gives the URL. */
export async function serve(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
