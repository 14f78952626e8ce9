import { test } from "node:test";
import { built } from "./fixtures.js";
import { checkShop } from "./shop.js";

for (const language of ["rust", "typescript"]) {
  test(`the ${language} example caches its query and counts views`, async () => {
    await checkShop(await built(`examples/${language}`));
  });
}
