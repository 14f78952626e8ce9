import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { JSONC, TOML } from "../../bin/lib/edit.js";
import { checkVars } from "../../bin/lib/settings.js";
import { useRig } from "../rig/index.js";
import { versioned } from "../rig/scenes.js";
import { visit } from "./common.js";

const MISTAKEN = {
  memory: "4MiB",
  max_object: "8MiB",
  ignore_cookies: ["...", "csrftoken"],
  rules: [{ path: "/forced/*", force_ttl: "1h" }, { path: "/forced/news/*", ttl: "1m" }],
};
const rig = await useRig({ settings: MISTAKEN, patient: true });

test("the check names each setting that cannot work, and a Worker that has them still caches", async () => {
  const { message } = await checkVars({ HERDGATE: MISTAKEN }, "wrangler.toml").then(assert.fail, (error) => error);
  for (const mistake of [/max_object .* memory cuts it/, /"csrftoken", which looks like/, /rules\[1\] is hidden by rules\[0\]/]) assert.match(message, mistake);
  const page = rig.origin.page(versioned("max-age=60"));
  assert.deepEqual([(await visit(rig, page.path)).text, (await visit(rig, page.path)).text], ["v1", "v1"]);
});

test("taking force_ttl away ends what it stored, in every tier, and spares other rules' entries", async () => {
  const [forced, other] = [rig.origin.page(versioned("private"), "/forced"), rig.origin.page(versioned("max-age=3600"))];
  const both = async () => [(await visit(rig, forced.path)).text, (await visit(rig, other.path)).text];
  assert.deepEqual([...(await both()), ...(await both())], ["v1", "v1", "v1", "v1"]);
  await rig.redeploy({ settings: { ...MISTAKEN, rules: [] } });
  assert.deepEqual(await both(), ["v2", "v1"]);
});

test("the manual's example is the same, and valid, in TOML and in JSONC", async () => {
  const manual = readFileSync(new URL("../../docs/settings.md", import.meta.url), "utf8");
  const block = (language) => manual.split(`\`\`\`${language}\n`)[1].split("```")[0];
  const { vars } = JSONC.parse(`{${block("jsonc")}}`);
  assert.equal(JSON.stringify(vars), JSON.stringify(TOML.parse(block("toml")).vars));
  assert.deepEqual(await checkVars(vars, "the manual"), []);
});
