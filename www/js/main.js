import { button, element } from "./dom.js";
import { Figure } from "./figure.js";
import { startLive } from "./live.js";
import { addPlayground } from "./playground.js";

/**
 * Shows one lane at a time. Both keep running, so the switch lands on the same moment of the same traffic.
 * @param {Figure} figure
 */
function addSwitch(figure) {
  const choose = (/** @type {number} */ chosen) =>
    figure.lanes.forEach((lane, index) => {
      lane.node.hidden = index !== chosen;
      choices[index].ariaPressed = String(index === chosen);
    });
  const choices = ["A plain cache", "Stop it with Herdgate"].map((label, index) => button(label, () => choose(index)));
  figure.bar.prepend(element("div", { class: "switch", role: "group", "aria-label": "Cache" }, ...choices));
  figure.node.prepend(figure.bar);
  choose(0);
}

for (const node of document.querySelectorAll("figure")) {
  const isPlayground = node.dataset.chapter === "playground";
  const figure = new Figure(node, isPlayground ? location.search : "");
  if (isPlayground) addPlayground(figure);
  if ("switch" in node.dataset) figure.addEventListener("setup", () => addSwitch(figure), { once: true });

  for (const suggestion of node.parentElement?.querySelectorAll("button[data-set]") ?? []) {
    suggestion.addEventListener("click", () => figure.restart(suggestion.getAttribute("data-set") ?? ""));
  }
  figure.restart();
}

startLive();

// The figures grow as they start, which moves the section that a link names. Follow it until the visitor acts.
const linked = document.getElementById(location.hash.slice(1));
if (linked) {
  const growth = new ResizeObserver(() => linked.scrollIntoView({ behavior: "instant" }));
  growth.observe(document.body);
  for (const input of ["wheel", "pointerdown", "keydown"]) addEventListener(input, () => growth.disconnect(), { once: true });
}
