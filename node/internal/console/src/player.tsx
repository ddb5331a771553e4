import type { Terminal } from "@xterm/xterm";
import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { send } from "./api";
import { clock } from "./format";
import { Alert } from "./parts";
import { openScreen, resize } from "./screen";

type CastEvent = [seconds: number, kind: string, data: string];

/** A longer pause is played as this many seconds. */
const maxPause = 2;

/** Returns an asciicast's events. The first event sets the terminal's size. */
function parse(text: string): CastEvent[] {
  const [header, ...events] = text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  let [last, now] = [0, 0];
  return [[0, "r", `${header.width}x${header.height}`], [0, "o", "\x1bc"], ...events].map(([time, kind, data]) => {
    [last, now] = [time, now + Math.min(time - last, maxPause)];
    return [now, kind, data];
  });
}

/** Plays a recording. To seek backward, it draws the recording again from the start. */
export function Player({ path }: { path: string }): JSX.Element {
  const parent = useRef<HTMLDivElement>(null);
  const shown = useRef<{ terminal?: Terminal; count: number }>({ count: 0 }).current;
  const [cast, setCast] = useState<{ events?: CastEvent[]; error?: Error }>({});
  const [time, setTime] = useState(0);
  const [speed, setSpeed] = useState(1);
  const [paused, setPaused] = useState(false);
  const events = cast.events ?? [];
  const length = events.at(-1)?.[0] ?? 0;
  const playing = !paused && time < length;

  useEffect(() => {
    const terminal = (shown.terminal = openScreen(parent.current!, false));
    send("GET", path)
      .then((response) => response.text())
      .then(parse)
      .then(
        (events) => setCast({ events }),
        (error: Error) => setCast({ error }),
      );
    return () => terminal.dispose();
  }, [path]);
  useEffect(() => {
    const timer = playing ? setInterval(() => setTime((now) => Math.min(now + 0.04 * speed, length)), 40) : 0;
    return () => clearInterval(timer);
  }, [playing, speed, length]);
  useEffect(() => {
    if (shown.count > 0 && events[shown.count - 1][0] > time) shown.count = 0;
    for (; shown.count < events.length && events[shown.count][0] <= time; shown.count++) {
      const [, kind, data] = events[shown.count];
      const [cols, rows] = kind === "r" ? data.split("x").map(Number) : [];
      if (kind === "r") resize(shown.terminal!, cols, rows);
      else shown.terminal!.write(data);
    }
  }, [cast, time]);

  function toggle(): void {
    setPaused(playing);
    if (time >= length) setTime(0);
  }
  return (
    <>
      <Alert of={[cast]} />
      <div class="window player">
        <div class="title">
          <button onClick={toggle}>{playing ? "Pause" : "Play"}</button>
          <input
            class="grow"
            type="range"
            aria-label="Position"
            min={0}
            max={length}
            step="any"
            value={time}
            onInput={(event) => setTime(event.currentTarget.valueAsNumber + 1e-6)}
          />
          <span class="mono">
            {clock(time)} / {clock(length)}
          </span>
          <select aria-label="Speed" value={speed} onChange={(event) => setSpeed(Number(event.currentTarget.value))}>
            {[1, 2, 4, 8].map((times) => (
              <option value={times}>{times}×</option>
            ))}
          </select>
        </div>
        <div class="screen">
          <div ref={parent} />
        </div>
      </div>
    </>
  );
}
