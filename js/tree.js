// A decoded value: plain objects, arrays, dates and primitives. Copying one is several times faster than
// JSON.parse or structuredClone, because its strings are shared.

/**
 * @param {any} node
 * @returns {any}
 */
export function copy(node) {
  if (typeof node !== "object" || node === null) return node;
  if (Array.isArray(node)) {
    const items = node.slice();
    for (let i = 0; i < items.length; i++) {
      if (typeof items[i] === "object") items[i] = copy(items[i]);
    }
    return items;
  }
  if (node instanceof Date) return new Date(node);
  const members = { ...node };
  for (const key in members) {
    if (typeof members[key] === "object") members[key] = copy(members[key]);
  }
  return members;
}

/** @param {unknown} node */
export function freeze(node) {
  if (typeof node === "object" && node !== null) Object.values(Object.freeze(node)).forEach(freeze);
}

/**
 * A generous estimate of the tree's bytes in the heap, and whether freezing makes it safe to share: a frozen Date
 * can still be set.
 * @param {unknown} tree
 */
export function survey(tree) {
  const found = { bytes: 0, canFreeze: true };
  /** @param {unknown} node */
  const visit = (node) => {
    found.bytes += typeof node === "string" ? 24 + 2 * node.length : 16;
    if (typeof node !== "object" || node === null) return;
    found.bytes += 48;
    if (node instanceof Date) found.canFreeze = false;
    if (!Array.isArray(node)) for (const key in node) found.bytes += 8 + key.length;
    Object.values(node).forEach(visit);
  };
  visit(tree);
  return found;
}
