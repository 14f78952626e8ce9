// The main job of the Workers in examples/, wherever they were built.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { startRig } from "../rig/index.js";

const SCHEMA = readFileSync(new URL("../../examples/migrations/0001_orders.sql", import.meta.url), "utf8");

/** @param {string} bundle */
export async function checkShop(bundle) {
  const rig = await startRig({ bundle, isolates: 2, kv: false, bindings: { DB: { type: "d1", id: "shop" } } });
  try {
    const db = await rig.miniflare.getD1Database("DB");
    for (const statement of SCHEMA.split(";").filter((text) => text.trim())) await db.prepare(statement).run();
    const best = async (isolate = 0) => (await rig.at(isolate).fetch("/")).json().bestsellers;

    const before = await best();
    assert.equal(before.length, 5);
    await rig.settle();
    await db.prepare("INSERT INTO orders (product, quantity) VALUES ('newcomer', 99999)").run();
    assert.deepEqual([await best(0), await best(1)], [before, before], "the query is cached across isolates");

    assert.equal((await rig.fetch("/orders", { method: "POST" })).status, 201);
    assert.deepEqual((await best())[0], { product: "newcomer", sold: 99999 }, "an order purges it");

    await rig.settle();
    await rig.advance(1100);
    const { views } = (await rig.fetch("/")).json();
    assert.ok(views === 4 || views === 5, `${views} views were counted, after four and during the fifth`);
  } finally {
    await rig.close();
  }
}
