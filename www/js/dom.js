/**
 * Makes an element. Children that are strings stay text.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * @param {string} label
 * @param {(button: HTMLButtonElement) => void} press
 * @param {Record<string, string>} [attributes]
 */
export function button(label, press, attributes) {
  const node = element("button", attributes, label);
  node.addEventListener("click", () => press(node));
  return node;
}

/**
 * An element that index.html is known to hold.
 * @param {string} selector
 * @param {ParentNode} root
 */
export function find(selector, root = document) {
  return /** @type {HTMLElement} */ (root.querySelector(selector));
}

/**
 * Writes text only if it differs, since every write costs a layout.
 * @param {Node} node
 * @param {string} text
 */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
