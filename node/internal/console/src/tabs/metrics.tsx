import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { sandboxPath, type Sandbox } from "../api";
import { bytes } from "../format";
import { useGet } from "../hooks";
import { Usage } from "../usage";

export interface Sample {
  time: number;
  cpuMs: number;
  memoryBytes: number;
}

const span = 5 * 60_000;

/** Samples a sandbox's metrics for as long as its page is open, whichever tab is shown. */
export function useSamples(name: string): Sample[] {
  const { data } = useGet<Omit<Sample, "time"> & { time: string }>(sandboxPath(name, "/metrics"), 1000);
  const [samples, setSamples] = useState<Sample[]>([]);
  useEffect(() => {
    if (!data) return;
    const time = Date.parse(data.time);
    setSamples((all) => [
      ...all.filter((sample) => sample.time > time - span && sample.time < time - 500),
      { ...data, time },
    ]);
  }, [data]);
  return samples;
}

interface PlotProps {
  title: string;
  points: [time: number, value: number][];
  /** The top of the scale is this times a power of two. */
  unit: number;
  format(value: number): string;
}

function Plot({ title, points, unit, format }: PlotProps): JSX.Element {
  const [end, now] = points.at(-1) ?? [0, 0];
  const width = Math.max(end - (points[0]?.[0] ?? 0), 30_000);
  const peak = Math.max(0, ...points.map(([, value]) => value));
  const top = unit * 2 ** Math.ceil(Math.log2(Math.max((1.05 * peak) / unit, 1)));
  const x = (time: number): number => 100 - (100 * (end - time)) / width;
  const line = points.map(([time, value]) => `${x(time)},${100 - (100 * value) / top}`).join(" ");
  return (
    <figure class="card plot">
      <figcaption>
        <span class="muted">{title}</span>
        <strong>{format(now)}</strong>
      </figcaption>
      <div class="scale muted">
        <span>{format(top)}</span>
        <span>{format(top / 2)}</span>
        <span>0</span>
      </div>
      <svg
        viewBox="0 0 100 100"
        preserveAspectRatio="none"
        role="img"
        aria-label={`${title}: ${format(now)} now, and ${format(peak)} at most`}
      >
        <path class="grid" d="M0 0H100M0 50H100M0 100H100" />
        <polygon points={`${x(points[0]?.[0] ?? end)},100 ${line} 100,100`} />
        <polyline points={line} />
      </svg>
      <div class="line muted">
        <span>{Math.round(width / 1000)} s ago</span>
        <span>now</span>
      </div>
    </figure>
  );
}

export function Metrics({ sandbox, samples }: { sandbox: Sandbox; samples: Sample[] }): JSX.Element {
  // The count of processor time starts from zero when the sandbox wakes.
  const cpu = samples
    .slice(1)
    .map((s, i): [number, number] => [
      s.time,
      Math.max((100 * (s.cpuMs - samples[i].cpuMs)) / (s.time - samples[i].time), 0),
    ]);
  return (
    <>
      <div class="plots">
        <Plot title="CPU, of one processor" points={cpu} unit={25} format={(value) => `${Math.round(value)}%`} />
        <Plot title="Memory" points={samples.map((s) => [s.time, s.memoryBytes])} unit={1 << 20} format={bytes} />
      </div>
      <Usage path={sandboxPath(sandbox.name, "/usage")} label="Since it was created" />
    </>
  );
}
