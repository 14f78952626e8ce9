// Holds the Worker to the scores in docs/http.md and the expected misses in misses.md.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { published, runSuite, score, tests } from "./suite.js";

const page = ["../../docs/http.md", "misses.md"].map((path) => readFileSync(new URL(path, import.meta.url), "utf8")).join("");
/** The rows of the table under a heading, as lists of cells. */
const table = (heading) =>
  page
    .split(/^#+ /m)
    .find((section) => section.startsWith(`${heading}\n`))
    .split("\n")
    .filter((line) => line.startsWith("|"))
    .slice(2)
    .map((line) => line.split("|").slice(1, -1).map((cell) => cell.trim()));

const ours = { name: "Herdgate", results: await runSuite() };

test("the suite's misses are exactly the expected ones", () => {
  const { required, optimal } = score(ours.results);
  const missed = [...required.missed, ...optimal.missed];
  const expected = table("Expected misses").flatMap(([ids]) => ids.match(/(?<=`)[\w=-]+(?=`)/g));
  const unexpected = missed.filter((id) => !expected.includes(id));
  assert.deepEqual(unexpected.map((id) => `${id} (${tests.get(id).name}): ${ours.results[id]}`), []);
  assert.deepEqual(expected.filter((id) => !missed.includes(id)), [], "these pass now");
});

test("the table of scores is true", (t) => {
  const rows = [ours, ...published].map(({ name, results }) => {
    const scores = [score(results), score(results, { alone: true })];
    return [name, ...scores.flatMap(({ required, optimal }) => [required.passed, optimal.passed]).map(String)];
  });
  const { required, optimal } = score(ours.results);
  t.diagnostic(`of ${required.total} required and ${optimal.total} optimal tests (and ignoring dependencies):`);
  for (const [name, ...cells] of rows) t.diagnostic(`${name}: ${cells[0]} and ${cells[1]} (${cells[2]} and ${cells[3]})`);
  assert.deepEqual(table("Conformance").toSorted(), rows.toSorted());
});

test("Herdgate passes more required and more optimal tests than each proxy, among those that the proxy ran", () => {
  for (const { name, results } of published) {
    const among = (id) => id in results;
    const [theirs, herdgate] = [score(results, { among }), score(ours.results, { among })];
    for (const kind of ["required", "optimal"]) {
      assert.ok(herdgate[kind].passed > theirs[kind].passed, `${kind}: ${herdgate[kind].passed} to ${name}'s ${theirs[kind].passed}`);
    }
  }
});
