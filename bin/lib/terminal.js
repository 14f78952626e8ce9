// Output. Text from a server or a file is printed through here, so that it cannot steer the terminal.

/** Control characters, and those that reorder the text around them. */
const UNSAFE = /[\p{Cc}\p{Bidi_Control}]/gu;

/** @param {string} character */
const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** @param {unknown} text */
export const printable = (text) => String(text).replace(UNSAFE, escape);

/** @param {string} line */
export function print(line) {
  console.log(printable(line));
}

/** @param {unknown} value */
export function printJson(value) {
  console.log(JSON.stringify(value, null, 2).split("\n").map(printable).join("\n"));
}

/** @param {number} number */
export const figure = (number) => number.toLocaleString("en-US");

/**
 * @param {number} number
 * @param {string} one
 * @param {string} [many]
 */
export const counted = (number, one, many = `${one}s`) => `${figure(number)} ${number === 1 ? one : many}`;

/**
 * Prints rows of cells in columns. Numbers line up on the right.
 * @param {(string | number)[][]} rows
 * @param {string} [indent]
 */
export function printTable(rows, indent = "") {
  const texts = rows.map((row) => row.map((cell) => (typeof cell === "number" ? figure(cell) : printable(cell))));
  const width = (/** @type {number} */ column) => Math.max(...texts.map((row) => row[column]?.length ?? 0));
  for (const [r, row] of texts.entries()) {
    const cells = row.map((text, c) => (typeof rows[r][c] === "number" ? text.padStart(width(c)) : text.padEnd(width(c))));
    print((indent + cells.join("  ")).trimEnd());
  }
}

/** A progress bar on the last line of a terminal. It draws nothing if stderr is not one. */
export const progress = {
  /**
   * @param {number} done
   * @param {number} total
   * @param {string} remark
   */
  show(done, total, remark) {
    const { isTTY, columns } = process.stderr;
    if (!isTTY) return;
    const text = ` ${figure(done)}/${figure(total)}${remark}`;
    const room = (columns || 80) - 1;
    const width = Math.max(0, Math.min(30, room - text.length));
    const bar = "█".repeat(Math.floor((width * done) / Math.max(total, 1))).padEnd(width, "░");
    process.stderr.write(`\r${(bar + text).slice(0, room)}\x1b[K`);
  },
  clear() {
    if (process.stderr.isTTY) process.stderr.write("\r\x1b[K");
  },
};
