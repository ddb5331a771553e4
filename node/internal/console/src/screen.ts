import { Terminal } from "@xterm/xterm";

/** Opens an xterm.js. It is dark in both themes, because programs choose their colours for a dark background. */
export function openScreen(parent: HTMLElement, typed: boolean): Terminal {
  const terminal = new Terminal({
    fontFamily: getComputedStyle(parent).getPropertyValue("--mono"),
    fontSize: matchMedia("(max-width: 700px)").matches ? 11 : 13,
    lineHeight: 1.2,
    scrollback: 5000,
    disableStdin: !typed,
    theme: {
      background: "#0d1316",
      foreground: "#d9e2e4",
      cursor: "#5eead4",
      selectionBackground: "#28464a",
      black: "#1d272b",
      red: "#f8857f",
      green: "#6fdc9c",
      yellow: "#f0cd7d",
      blue: "#7fb4f5",
      magenta: "#d6a2f0",
      cyan: "#5ed9d1",
      white: "#d9e2e4",
      brightBlack: "#74868c",
      brightRed: "#ffa39e",
      brightGreen: "#94ebb8",
      brightYellow: "#f8e0a4",
      brightBlue: "#a3cbfa",
      brightMagenta: "#e5c1f7",
      brightCyan: "#8ee9e3",
      brightWhite: "#ffffff",
    },
  });
  terminal.open(parent);
  // A shell needs Tab, so Ctrl-] is the key that moves the focus out of the terminal.
  terminal.attachCustomKeyEventHandler((event) => {
    const leaves = event.ctrlKey && event.key === "]";
    if (leaves) document.querySelector<HTMLElement>(".tabs [aria-current]")?.focus();
    return !leaves && (typed || event.key !== "Tab");
  });
  return terminal;
}

/** Resizes the terminal once everything that was written earlier has been drawn. */
export function resize(terminal: Terminal, cols: number, rows: number): void {
  terminal.write("", () => terminal.resize(cols, rows));
}
