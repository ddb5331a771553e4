// Plays frames in xterm.js, and answers with the output that draws the same screen.
//
// Its serialize addon would do the second half, but that drops coloured blanks, leaves hyphens
// behind, and knows no margins or character sets.
import { Terminal } from "@xterm/headless";

/** @typedef {import("@xterm/headless").IBuffer} Buffer */
/** @typedef {import("@xterm/headless").IBufferCell} Cell */

const CSI = "\x1b[";
/** Fewer lines that have scrolled off are kept, if all would take more than maxLength. */
const scrollback = 1000;
const maxLength = 1 << 18;

/** @param {number} x @param {number} y */
const moveTo = (x, y) => `${CSI}${y + 1};${x + 1}H`;

/** @param {number} base 30 for the text, or 40 behind it. @param {boolean} rgb @param {number} value */
function colour(base, rgb, value) {
  if (rgb) return `;${base + 8};2;${value >> 16};${(value >> 8) & 255};${value & 255}`;
  if (value < 0) return "";
  return value < 16 ? `;${base + (value & 7) + (value > 7 ? 60 : 0)}` : `;${base + 8};5;${value}`;
}

/** @param {Cell} cell */
function pen(cell) {
  if (cell.isAttributeDefault()) return `${CSI}m`;
  const flags = [
    0,
    cell.isBold(),
    cell.isDim(),
    cell.isItalic(),
    cell.isUnderline(),
    cell.isBlink(),
    0,
    cell.isInverse(),
    cell.isInvisible(),
    cell.isStrikethrough(),
  ];
  const set = flags.map((on, code) => (on ? `;${code}` : "")).join("");
  const foreground = colour(30, cell.isFgRGB(), cell.getFgColor());
  const background = colour(40, cell.isBgRGB(), cell.getBgColor());
  return `${CSI}0${set}${foreground}${background}m`;
}

/**
 * Returns a line from and to the default pen, and how many columns that fills.
 * @param {Buffer} buffer
 * @param {number} y
 * @param {number} cols
 */
function row(buffer, y, cols) {
  const line = buffer.getLine(y);
  const cell = buffer.getNullCell();
  let [text, last, width, length] = ["", `${CSI}m`, 0, 0];
  for (let x = 0; x < cols && line?.getCell(x, cell); x += cell.getWidth() || 1) {
    const [now, chars] = [pen(cell), x + cell.getWidth() > cols ? " " : cell.getChars() || " "];
    text += (now === last ? "" : now) + chars;
    last = now;
    if (chars !== " " || !cell.isAttributeDefault())
      [width, length] = [Math.min(x + (cell.getWidth() || 1), cols), text.length];
  }
  text = text.slice(0, length);
  return {
    text: text.includes(CSI) ? `${text}${CSI}m` : text,
    width,
    continues: width > 0 && Boolean(line?.isWrapped),
  };
}

/** @param {Buffer} buffer @param {Terminal} terminal */
function lines(buffer, { cols, rows }) {
  const drawn = [];
  let length = 0;
  let continued = false;
  for (let y = buffer.baseY + rows - 1; y >= 0 && (y >= buffer.baseY || length < maxLength); y--) {
    const { text, width, continues } = row(buffer, y, cols);
    // A line that wrapped is filled, so that it wraps again. One that it scrolls in has the pen's colour.
    /** @type {string} */
    const end = continued
      ? " ".repeat(cols - width)
      : (continues && width < cols ? `${CSI}K` : "") + (drawn.length > 0 ? "\r\n" : "");
    length += drawn[drawn.push(text + end) - 1].length;
    continued = continues;
  }
  return drawn.reverse().join("");
}

/** @param {Terminal} terminal @param {any} core */
function modes({ modes }, core) {
  const mouse = { none: 0, x10: 9, vt200: 1000, drag: 1002, any: 1003 }[modes.mouseTrackingMode];
  const sets = core._charsetService;
  /** @type {[unknown, string][]} */
  const all = [
    [modes.applicationCursorKeysMode, `${CSI}?1h`],
    [modes.applicationKeypadMode, "\x1b="],
    [modes.bracketedPasteMode, `${CSI}?2004h`],
    [modes.insertMode, `${CSI}4h`],
    [modes.reverseWraparoundMode, `${CSI}?45h`],
    [!modes.wraparoundMode, `${CSI}?7l`],
    [mouse, `${CSI}?${mouse}h`],
    [core.coreMouseService.activeEncoding === "SGR", `${CSI}?1006h`],
    [core.coreService.isCursorHidden, `${CSI}?25l`],
    [sets._charsets[0]?.q, "\x1b(0"],
    [sets._charsets[1]?.q, "\x1b)0"],
    [sets.glevel === 1, "\x0e"],
  ];
  return all.map(([on, sequence]) => (on ? sequence : "")).join("");
}

/** Only the terminal's core has its pen, its margins and its saved cursor. @param {Terminal} terminal */
function screen(terminal) {
  const core = /** @type {any} */ (terminal)._core;
  const { normal, active } = terminal.buffer;
  /** @param {any} buffer */
  const toSaved = (buffer) =>
    moveTo(buffer.savedX, Math.min(Math.max(buffer.savedY - buffer.ybase, 0), terminal.rows - 1)) +
    pen(buffer.savedCurAttrData);
  let out = lines(normal, terminal);
  if (active.type === "alternate")
    out += `${toSaved(core.buffers.normal)}${CSI}?1049h${CSI}m${CSI}H${CSI}J${lines(active, terminal)}`;
  out += `${toSaved(core.buffer)}\x1b7`;
  const { scrollTop, scrollBottom } = core.buffer;
  if (scrollTop > 0 || scrollBottom < terminal.rows - 1) out += `${CSI}${scrollTop + 1};${scrollBottom + 1}r`;
  if (terminal.modes.originMode) out += `${CSI}?6h`;
  let [x, last] = [active.cursorX, ""];
  if (x === terminal.cols) {
    // Only printing in the last column leaves the cursor about to wrap.
    const line = active.getLine(active.baseY + active.cursorY);
    x -= line?.getCell(x - 1)?.getWidth() === 0 ? 2 : 1;
    const cell = line?.getCell(x) ?? active.getNullCell();
    last = pen(cell) + (cell.getChars() || " ");
  }
  return (
    out +
    moveTo(x, active.cursorY - (terminal.modes.originMode ? scrollTop : 0)) +
    last +
    pen(core._inputHandler._curAttrData) +
    modes(terminal, core)
  );
}

/** @param {{cols: number, rows: number, text: string}[]} frames */
export async function main(frames) {
  const terminal = new Terminal({
    cols: frames[0].cols,
    rows: frames[0].rows,
    scrollback,
    allowProposedApi: true,
    logLevel: "off",
  });
  for (const { cols, rows, text } of frames) {
    terminal.resize(cols, rows);
    if (text) await new Promise((written) => terminal.write(text, () => written(null)));
  }
  const { cursorX, cursorY } = terminal.buffer.active;
  return { text: screen(terminal), col: Math.min(cursorX + 1, terminal.cols), row: cursorY + 1 };
}
