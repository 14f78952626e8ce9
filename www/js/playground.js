// What the playground adds to a figure: a choice of strategies, faults, a seed, the URL and the settings to copy.

import { button, element, find, write } from "./dom.js";
import { STRATEGIES } from "./figure.js";

/** @import { Figure } from "./figure.js" */

const SIDES = ["left", "right"];
const SPEEDS = [0.25, 0.5, 1, 2, 4];
/** Browsers refuse a page that rewrites its address as fast as a slider moves. */
const ADDRESS_DELAY = 200;

/** @param {Figure} figure */
export function addPlayground(figure) {
  const choosers = SIDES.map((side) => {
    const options = Object.entries(STRATEGIES).map(([value, name]) => element("option", { value }, name));
    const select = element("select", { "aria-label": `Strategy on the ${side}` }, ...options);
    select.addEventListener("change", () => figure.set(side, select.value));
    return select;
  });
  const seed = element("input", { type: "number", min: 0, max: 2 ** 32 - 1 });
  let typing = false;
  seed.addEventListener("input", () => (typing = true));
  seed.addEventListener("blur", () => (typing = false));
  seed.addEventListener("change", () => {
    typing = false;
    figure.set("seed", seed.value);
  });
  const speed = element("select", {}, ...SPEEDS.map((value) => element("option", { value }, `${value}×`)));
  speed.value = "1";
  speed.addEventListener("change", () => (figure.player.speed = Number(speed.value)));

  const troubles = [["Slow origin", "slow"], ["Fail origin", "fail"]].map(([label, act]) =>
    button(label, (pressed) => {
      const on = pressed.ariaPressed !== "true";
      for (const other of troubles) other.ariaPressed = String(on && other === pressed);
      figure.player.act(on ? act : "recover");
    }),
  );
  const faults = element(
    "div",
    { class: "row", role: "group", "aria-label": "Faults" },
    button("Expire all", () => figure.player.act("expire"), { title: "Let one lifetime pass with no visitors" }),
    button("Purge all", () => figure.player.act("purge"), { title: "Throw every copy away" }),
    ...troubles,
  );
  const run = element(
    "div",
    { class: "row" },
    element("label", { class: "field" }, "Speed", speed),
    element("label", { class: "field" }, "Seed", seed),
    button("Reset settings", () => figure.restart("")),
  );

  const arrange = () => {
    figure.lanes.forEach((lane, index) => lane.title.replaceChildren(choosers[index]));
    figure.node.prepend(element("div", { class: "bar faults" }, faults, figure.transport));
    figure.node.append(element("div", { class: "bar" }, run));
  };
  figure.addEventListener("setup", arrange, { once: true });

  const address = () => {
    const url = new URL(location.href);
    url.search = figure.setup?.query ?? "";
    return url;
  };
  let timer = 0;
  let untouched = location.search === "";
  figure.addEventListener("setup", () => {
    const { setup } = figure;
    if (!setup || figure.player.reopening) return;
    setup.lanes.forEach((lane, index) => (choosers[index].value = lane.strategy));
    for (const trouble of troubles) trouble.ariaPressed = "false";
    if (!typing) seed.valueAsNumber = setup.values.seed;
    write(find("#toml"), setup.toml);
    clearTimeout(timer);
    if (!untouched) timer = setTimeout(() => history.replaceState(null, "", address()), ADDRESS_DELAY);
    untouched = false;
  });

  find("#copy-settings").addEventListener("click", () => copy(figure.setup?.toml ?? "", "the settings"));
  find("#copy-link").addEventListener("click", () => copy(new URL("#playground", address()).href, "a link to this run"));
}

/**
 * @param {string} text
 * @param {string} what
 */
async function copy(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    write(find("#copied"), `Copied ${what}.`);
  } catch {
    write(find("#copied"), `The browser would not let this page copy ${what}. Select the text and copy it yourself.`);
  }
}
