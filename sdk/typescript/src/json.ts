/** Matches a number. It also matches a whole string, so that digits inside a string are not taken for a number. */
const token = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Reports whether a number's text is an integer that a `number` would change. */
function needsBigInt(text: string): boolean {
  return /^-?\d{16,}$/.test(text) && String(Number(text)) !== text;
}

/** @internal Parses JSON, and gives a `bigint` for each integer that a `number` cannot hold exactly. */
export function parseExactly(text: string): ReturnType<typeof JSON.parse> {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  // Node 20 does not show a reviver the source of a number, so each such integer goes through a marked string.
  const mark = `${Math.random()}n`;
  const marked = text.replace(token, (found) => (needsBigInt(found) ? `"${mark}${found}"` : found));
  const isMarked = (value: unknown): value is string => typeof value === "string" && value.startsWith(mark);
  return JSON.parse(marked, (_, value) => (isMarked(value) ? BigInt(value.slice(mark.length)) : value));
}
