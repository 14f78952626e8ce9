// Lists of URLs, from arguments, files and standard input. The Worker has the last word on each URL; what is
// refused here is what it would take for another URL than was meant.

import { statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { Failure, UsageFailure } from "./failure.js";

export const URLS_HELP = `  URL            a whole URL, or a path such as /pricing
  --file FILE    a list with one URL a line; - or a pipe is standard input`;

/** A whole URL, a path, or a host and a path. A name alone, such as index.html, could be either. */
const URL_START = /^(https?:\/\/|\/|([^\s/:?]+\.[^\s/:?]+(:\d+)?|localhost(:\d+)?)\/)/i;
const COLUMN_TITLE = /^(page[ _]?)?(url|address|loc|link|page|path)(e?s)?$/i;
/** Between two URLs on one line. */
const NEXT_URL = /\s+(?=\/|https?:\/\/)|\s*[,;]\s+(?=\/|https?:\/\/)/i;

/**
 * The URLs that a command line names, each once.
 * @param {string[]} args
 * @param {string[]} files
 * @param {boolean} piped whether to read a pipe if the command line names none
 */
export async function readUrls(args, files, piped) {
  const typed = args.filter((arg) => arg !== "-");
  const fromInput = typed.length < args.length || (piped && !process.stdin.isTTY && args.length + files.length === 0);
  const lists = typed.map((arg) => {
    if (isFile(arg)) throw new UsageFailure(`${arg} is a file. To read URLs from it, use --file ${arg}`);
    return [checked(arg.trim(), "", UsageFailure)];
  });
  for (const file of new Set(fromInput ? [...files, "-"] : files)) lists.push(await readList(file));
  return [...new Set(lists.flat())];
}

/** @param {string} path */
function isFile(path) {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** @param {string} file */
async function readList(file) {
  const name = file === "-" ? "standard input" : file;
  const bytes = await (file === "-" ? buffer(process.stdin) : readFile(file)).catch((error) => {
    throw new Failure(`cannot read ${name}: ${error.message}`);
  });
  const text = new TextDecoder().decode(bytes);
  if (text.includes("\ufffd") || text.includes("\0")) throw new Failure(`${name} is not UTF-8 text. Save it as UTF-8.`);
  if (text.trimStart().startsWith("<")) {
    throw new Failure(`${name} is XML, not a list of URLs. For a sitemap, use herdgate warm --sitemap URL`);
  }
  const isSheet = /\.csv$/i.test(file);
  const lines = text.split(/\r\n?|\n/);
  const column = urlColumn(lines.find((line) => line.trim()) ?? "");
  return lines.flatMap((line, index) => {
    const where = `${name}, line ${index + 1}: `;
    const content = (column?.(line) ?? line).replace(/(^|\s)#.*/, "").trim();
    // A spreadsheet pads a row with empty cells, and quotes a cell that holds a separator.
    const row = isSheet ? content.replace(/[,;]+$/, "") : content;
    const cell = unquoted(row);
    if (cell === "" || COLUMN_TITLE.test(cell)) return [];
    if (cell.includes('"') || (isSheet && !column && cell === row && /[,;]/.test(cell))) {
      throw new Failure(`${where}"${content}" has several columns. Title the one with the URLs "url".`);
    }
    return cell.split(NEXT_URL).map((url) => checked(url, where, Failure));
  });
}

/** @param {string} cell */
function unquoted(cell) {
  return cell.trim().replace(/^(["'])(.*)\1$/, "$2").trim();
}

/**
 * If `header` titles several columns and one of them holds URLs, a function from a row to its cell in that column.
 * @param {string} header
 */
function urlColumn(header) {
  const [separator] = header.match(/[,;\t]/) ?? [];
  if (!separator) return undefined;
  const field = new RegExp(`(?<=^|${separator})(?: *"(?:[^"]|"")*" *|[^${separator}]*)`, "g");
  const cells = (/** @type {string} */ row) => row.match(field) ?? [];
  const index = cells(header).findIndex((title) => COLUMN_TITLE.test(unquoted(title)));
  return index < 0 ? undefined : (/** @type {string} */ row) => cells(row)[index] ?? "";
}

/**
 * @param {string} url
 * @param {string} where
 * @param {typeof Failure} Kind
 */
function checked(url, where, Kind) {
  const shown = `${where}"${url.length > 120 ? `${url.slice(0, 120)}...` : url}"`;
  if (!URL_START.test(url)) {
    throw new Kind(`${shown} is not a URL such as https://example.com/page, or a path that starts with /`);
  }
  if (/\s|\p{Cc}/u.test(url)) throw new Kind(`${shown} is more than a URL. Write a space in a URL as %20.`);
  return url;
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
