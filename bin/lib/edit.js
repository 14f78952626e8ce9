// Adds to a configuration's text. What is there stays as it is, comments included.

import { applyEdits, modify, parse as parseJsonc, printParseErrorCode } from "jsonc-parser";
import { getStaticTOMLValue, parseTOML } from "toml-eslint-parser";

/**
 * @typedef {object} Addition
 * @property {string[]} path a key that is not there yet, or else a list
 * @property {Record<string, string | string[]> | string} value a table, or the text of an item
 * @property {boolean} [isItem] whether the value goes at the end of a list
 */

/**
 * @typedef {object} Format
 * @property {(text: string) => any} parse throws on a syntax error, with its `lineNumber`
 * @property {(text: string, addition: Addition) => string} add
 */

/** @param {string} text */
const lineEnd = (text) => (text.includes("\r\n") ? "\r\n" : "\n");

/** @type {Format} */
export const JSONC = {
  parse(text) {
    /** @type {import("jsonc-parser").ParseError[]} */
    const errors = [];
    const value = parseJsonc(text, errors, { allowTrailingComma: true });
    if (errors.length === 0) return value;
    const lineNumber = text.slice(0, errors[0].offset).split("\n").length;
    throw Object.assign(new Error(printParseErrorCode(errors[0].error)), { lineNumber });
  },

  add(text, { path, value, isItem }) {
    const [indent = "  "] = text.match(/^[ \t]+(?=")/m) ?? [];
    const formattingOptions = { insertSpaces: indent[0] === " ", tabSize: indent.length, eol: lineEnd(text) };
    const at = isItem ? [...path, -1] : path;
    // The library adds straight after the last value, which would take a comment on that line away from it.
    const [{ offset, length, content }] = modify(text, at, value, {});
    const [, comma, comment] = text.slice(offset).match(/^([ \t]*,)?([ \t]*\/\/.*)/) ?? [];
    if (!comment || length > 0 || !content.startsWith(",")) return applyEdits(text, modify(text, at, value, { formattingOptions }));
    const bare = text.slice(0, offset) + (comma ?? "") + text.slice(offset + (comma ?? "").length + comment.length);
    const added = applyEdits(bare, modify(bare, at, value, { formattingOptions }));
    const end = offset + added.slice(offset).search(/\r?\n/);
    return added.slice(0, end) + comment + added.slice(end);
  },
};

/** @param {string[]} path */
const dotted = (path) => path.map((key) => (/^[\w-]+$/.test(key) ? key : JSON.stringify(key))).join(".");

/** @param {Addition["value"]} table */
const pairs = (table) => Object.entries(table).map(([key, value]) => `${key} = ${JSON.stringify(value)}`);

/**
 * The innermost inline table or list that is, or would hold, `path`, and the keys that lead on from it.
 * @param {any[]} nodes
 * @param {string[]} path
 * @returns {{ node: any, rest: string[] } | undefined}
 */
function inlineHome(nodes, path) {
  for (const node of nodes) {
    const keys = node.key.keys.map((/** @type {any} */ key) => key.name ?? key.value);
    if (keys.some((/** @type {string} */ key, /** @type {number} */ index) => key !== path[index])) continue;
    const rest = path.slice(keys.length);
    const home = inlineHome(node.body ?? node.value.body ?? [], rest) ?? (node.value && { node: node.value, rest });
    if (home) return home;
  }
  return undefined;
}

/** @type {Format} */
export const TOML = {
  parse: (text) => getStaticTOMLValue(parseTOML(text)),

  add(text, { path, value, isItem }) {
    const top = parseTOML(text).body[0].body;
    const home = inlineHome(top, path);
    if (!home && typeof value === "string") {
      // A key of the top level must stand before the first table.
      const last = top.findLast((node) => node.type === "TOMLKeyValue");
      const line = `${dotted(path)} = [${JSON.stringify(value)}]`;
      if (!last) return line + lineEnd(text) + text;
      const at = last.range[1] + text.slice(last.range[1]).search(/\r?\n|$/);
      return text.slice(0, at) + lineEnd(text) + line + text.slice(at);
    }
    if (!home) {
      const header = isItem ? `[[${dotted(path)}]]` : `[${dotted(path)}]`;
      return text + [...(/(^|\n)$/.test(text) ? [] : [""]), "", header, ...pairs(value), ""].join(lineEnd(text));
    }
    // TOML lets no later header add to what was written inline.
    const inline = typeof value === "string" ? JSON.stringify(value) : `{ ${pairs(value).join(", ")} }`;
    const added = home.rest.length === 0 ? inline : `${dotted(home.rest)} = ${isItem ? `[${inline}]` : inline}`;
    const last = (home.node.elements ?? home.node.body).at(-1);
    const at = last ? last.range[1] : home.node.range[0] + 1;
    return text.slice(0, at) + (last ? ", " : "") + added + text.slice(at);
  },
};
