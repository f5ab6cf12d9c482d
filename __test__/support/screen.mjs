import { expect } from "vitest";
import { eventually } from "./assertions.mjs";

export const CSI = "\x1b[";
export const KEYS = {
  ctrlC: "\x03",
  enter: "\r",
  escape: "\x1b",
  tab: "\t",
  backspace: "\x7f",
  up: `${CSI}A`,
  down: `${CSI}B`,
  left: `${CSI}D`,
  pageDown: `${CSI}6~`,
  home: `${CSI}H`,
  end: `${CSI}F`,
};

/** Checks that `CONTROLS` was shown, and that none of it took effect. */
export function expectEscaped(text) {
  expect(text).toContain("a\\u001b[2Jb");
  for (const part of ["a\x1b[2J", "\x1b]", "\x07", "\b", "d\re", "\x9b", "\x7f"]) expect(text).not.toContain(part);
}

/** The screen of a program that draws by moving the cursor, in characters of one cell. */
export function screen({ printed }) {
  let [cells, row, column] = [[], 0, 0];
  for (const [, parameters, command, character] of printed.stdout.matchAll(/\p{Cc}\[([\d;?]*)([a-zA-Z])|(\P{Cc})/gu)) {
    if (command === "H") [row = 0, column = 0] = parameters ? parameters.split(";").map((place) => place - 1) : [];
    if (command === "J") cells = [];
    if (!character) continue;
    cells[row] ??= [];
    cells[row][column++] = character;
  }
  return Array.from(cells, (line = []) => Array.from(line, (cell = " ") => cell).join("")).join("\n");
}

export const expectOnScreen = (top, pattern) => eventually(() => expect(screen(top)).toMatch(pattern));
