// The URLs that a command line names: in arguments, in files and on standard input.

import { statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { legacyHookDecode as decode } from "@exodus/bytes/encoding-lite.js";
import { Failure, UsageFailure } from "./failure.js";
import { checked, parseList } from "./list.js";
import { FLAG, TEXT, TEXTS } from "./options.js";

export const URLS_OPTIONS = { file: TEXTS, column: TEXT, lines: FLAG };
export const URLS_HELP = `  URL            a whole URL, or a path such as /pricing
  --file FILE    a list with one URL a line, or a CSV file; - or a pipe is
                 standard input
  --column NAME  the CSV column with the URLs, by its title or its number; by
                 default one titled url, address, page, path, link or loc
  --lines        each line is one URL, whatever commas it holds`;

/**
 * The URLs that a command line names, each once.
 * @param {string[]} args
 * @param {{ file?: string[], column?: string, lines?: boolean }} options
 * @param {boolean} piped whether to read a pipe if the command line names none
 */
export async function readUrls(args, { file: files = [], column, lines }, piped) {
  if (lines && column !== undefined) throw new UsageFailure("give --column or --lines, not both");
  const typed = args.filter((arg) => arg !== "-");
  const fromInput = typed.length < args.length || (piped && !process.stdin.isTTY && args.length + files.length === 0);
  const lists = typed.map((arg) => {
    if (isFile(arg)) throw new UsageFailure(`${arg} is a file. To read URLs from it, use --file ${arg}`);
    return [checked(arg.trim(), "", UsageFailure)];
  });
  for (const file of new Set(fromInput ? [...files, "-"] : files)) {
    const name = file === "-" ? "standard input" : file;
    const bytes = await (file === "-" ? buffer(process.stdin) : readFile(file)).catch((error) => {
      throw new Failure(`cannot read ${name}: ${error.message}`);
    });
    lists.push(parseList(decode(bytes), name, { column, lines }));
  }
  return [...new Set(lists.flat())];
}

/** @param {string} path */
export function isFile(path) {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/**
 * Splits a list into parts that each fit one request.
 * @template T
 * @param {T[]} items
 */
export function* inParts(items) {
  const [MAX_ITEMS, MAX_BYTES] = [1000, 1 << 20];
  let [start, bytes] = [0, 0];
  for (const [index, item] of items.entries()) {
    bytes += Buffer.byteLength(JSON.stringify(item));
    if (index + 1 - start === MAX_ITEMS || bytes >= MAX_BYTES || index + 1 === items.length) {
      yield items.slice(start, index + 1);
      [start, bytes] = [index + 1, 0];
    }
  }
}
