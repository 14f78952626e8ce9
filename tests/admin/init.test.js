// herdgate init, with wrangler's own reader as the judge of what it wrote.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { unstable_readConfig } from "wrangler";
import { faultOf, shieldOf, storageOf } from "../../bin/lib/config.js";
import { assertFails, folder, herdgate, root } from "./cli.js";

const TEMPLATE = `/** From the template. */
{
\t"name": "app", // the Worker
\t"main": "src/index.ts",
\t"compatibility_date": "2026-12-01",
\t"env": { "live": { "kv_namespaces": [{ "binding": "OWN", "id": "1" }] } },
\t"observability": {
\t\t"enabled": true
\t}, // keeps logs
\t/** Bindings go here. */
}
`;

const PROJECTS = {
  "wrangler.jsonc": TEMPLATE,
  "exports.json": '\ufeff{\r\n  "exports": { "Room": { "type": "durable-object", "storage": "sqlite" } },\r\n  "name": "app" // last\r\n}',
  "wrangler.toml": '\ufeff# mine\r\nname = "app"\r\n\r\n[[migrations]]\r\ntag = "herdgate-1" # taken\r\nnew_classes = ["Old"]\r\n[env."a b"]\r\nname = "b"\r\nmigrations = []\r\n[vars]\r\nA = "1"',
  "inline.toml": `name = "app"
kv_namespaces = [
  { binding = "OWN", id = "1" }, # sessions
]
durable_objects = { bindings = [{ name = "ROOM", class_name = "Room" }] }
migrations = [{ tag = "v1", new_sqlite_classes = ["Room"] }]
env.live = { name = "live" }
[env.test.durable_objects]
bindings = []
`,
};

/** Whether all of `part` is in `whole`, in order. */
function isKept(part, whole) {
  let at = 0;
  return [...part.replace(/\s/g, "")].every((character) => (at = whole.indexOf(character, at) + 1) > 0);
}

for (const [name, before] of Object.entries(PROJECTS)) {
  test(`init binds everything in every environment of ${name}, only adds, and then has nothing to do`, async () => {
    const cwd = folder({ [name]: before });
    const file = join(cwd, name);
    const { status, out, err } = await herdgate(["init", name], { cwd });
    assert.equal(status, 0, err);
    assert.match(out, /^Added to .*\n {2}the binding HERDGATE_SHIELD\n[^]*HERDGATE_KV[^]*export \{ HerdgateShield \}/);
    const after = readFileSync(file, "utf8");
    assert.ok(isKept(before, after), after);
    assert.equal(/[^\r]\n/.test(after), !before.includes("\r\n"));

    const read = (env) => unstable_readConfig({ config: file, env }, { hideWarnings: true });
    for (const config of ["", ...read("").definedEnvironments].map(read)) {
      assert.deepEqual([shieldOf(config).class_name, storageOf(config, "HerdgateShield")], ["HerdgateShield", "sqlite"]);
      assert.equal(config.kv_namespaces.at(-1).binding, "HERDGATE_KV");
      const hasOthers = config.durable_objects.bindings.length > 1;
      assert.equal(config.durable_objects.code_update_strategy?.mode, hasOthers ? undefined : "immediate");
      assert.equal(new Set(config.migrations.map(({ tag }) => tag)).size, config.migrations.length);
    }
    if (name === "wrangler.jsonc") assert.match(after, /\n\t\}, \/\/ keeps logs\n\t"durable_objects": \{\n\t\t"bindings"/);

    assert.match((await herdgate(["init", name], { cwd })).out, /bindings already/);
    assert.equal(readFileSync(file, "utf8"), after);
  });
}

test("init turns nodejs_compat on where the date does not, unless it was turned off", async () => {
  const cases = [
    ["a.toml", 'compatibility_date = "2026-08-03" # old\r\n[env.live]\r\ncompatibility_flags = ["nodejs_als"]\r\n', ["nodejs_compat"], ["nodejs_als", "nodejs_compat"]],
    ["b.toml", '[env.live]\ncompatibility_date = "2025-05-05"\n', ["nodejs_compat"], ["nodejs_compat"]],
    ["c.jsonc", '{ "compatibility_date": "2026-08-03", "env": { "live": {} } }', ["nodejs_compat"], ["nodejs_compat"]],
    ["d.toml", 'compatibility_date = "2026-08-04"\nenv.live = { compatibility_flags = ["no_nodejs_compat"] }\n', [], ["no_nodejs_compat"]],
  ];
  const cwd = folder(Object.fromEntries(cases));
  for (const [name, before, ...flags] of cases) {
    const { out } = await herdgate(["init", name], { cwd });
    assert.equal(/Warning: values in JavaScript need the flag/.test(out), name === "d.toml", out);
    assert.ok(isKept(before, readFileSync(join(cwd, name), "utf8")));
    const read = (env) => [...unstable_readConfig({ config: join(cwd, name), env }, { hideWarnings: true }).compatibility_flags];
    assert.deepEqual(["", "live"].map(read), flags, name);
  }
});

test("init writes nothing on a dry run or an error, and names a date that is too old", async () => {
  const files = { "wrangler.toml": 'compatibility_date = "2024-01-01"\n', "broken.jsonc": '{\n"name" "app" }' };
  const cwd = folder(files);
  assert.match((await herdgate(["init", "--dry-run"], { cwd })).out, /^Would add[^]*The compatibility_date 2024-01-01 is too old/);
  await assertFails(herdgate(["init", "broken.jsonc"], { cwd }), 1, /broken\.jsonc:2: ColonExpected/);
  await assertFails(herdgate(["init", "--env", "live"], { cwd }), 1, /no environment "live"/);
  for (const [name, text] of Object.entries(files)) assert.equal(readFileSync(join(cwd, name), "utf8"), text);
});

test("a shield's storage is followed through renames and exports, and the oldest date passes", () => {
  const durable_objects = { bindings: [{ name: "HERDGATE_SHIELD", class_name: "S" }] };
  const cases = [
    [{ migrations: [{ new_classes: ["Old"] }, { renamed_classes: [{ from: "Old", to: "S" }] }] }, /needs SQLite/],
    [{ migrations: [{ new_classes: ["S"] }, { deleted_classes: ["S"] }, { new_sqlite_classes: ["S"] }] }, /^undefined$/],
    [{ exports: { S: { storage: "legacy-kv" } } }, /storage = "sqlite"/],
    [{ compatibility_date: "2025-05-05" }, /^undefined$/],
    [{ compatibility_date: "2025-05-04" }, /too old/],
  ];
  for (const [config, fault] of cases) assert.match(String(faultOf({ durable_objects, ...config })), fault);
});

test("the repository's configuration keeps logs without a line per request, and it and the examples update objects at once", () => {
  const [own, ...examples] = ["", "examples/rust", "examples/typescript"].map((path) =>
    unstable_readConfig({ config: join(root, path, "wrangler.toml") }, { hideWarnings: true }),
  );
  assert.deepEqual(structuredClone(own.observability), { enabled: true, logs: { invocation_logs: false } });
  for (const config of [own, ...examples]) assert.equal(config.durable_objects.code_update_strategy.mode, "immediate");
});
