import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { sandboxPath } from "../api";
import { useGet } from "../hooks";
import { Alert, Empty, Time } from "../parts";
import type { TabProps } from "./props";

export interface Output {
  mimeType: string;
  data: string;
  text?: string;
}

interface Chart extends Output {
  id: string;
  createdAt: string;
}

/** A sandbox keeps this many charts. */
const kept = 12;

export const isImage = ({ mimeType }: Output): boolean => /^image\/(png|jpeg|gif|svg\+xml)$/.test(mimeType);

/** Shows an image. Even SVG is safe here, because an SVG in an img element runs no script and loads nothing. */
export function Picture({ of: { mimeType, data, text } }: { of: Output }): JSX.Element {
  const source = mimeType === "image/svg+xml" ? `,${encodeURIComponent(data)}` : `;base64,${data}`;
  return <img class="picture" alt={text || "A chart"} src={`data:${mimeType}${source}`} />;
}

export function Charts({ sandbox }: TabProps): JSX.Element {
  const [charts, setCharts] = useState<Chart[]>();
  const later = useGet<{ charts: Chart[] }>(
    sandboxPath(sandbox.name, "/charts", { after: charts?.[0]?.id ?? "" }),
    2000,
  );
  useEffect(() => {
    const fresh = later.data?.charts;
    if (fresh) setCharts((shown = []) => [...fresh.toReversed(), ...shown].slice(0, kept));
  }, [later.data]);
  return (
    <>
      <Alert of={[later]} />
      {charts?.length === 0 && (
        <div class="card">
          <Empty title="No charts yet">
            <p>The latest {kept} images that its runs draw appear here.</p>
          </Empty>
        </div>
      )}
      <div class="gallery">
        {charts?.map((chart) => (
          <div class="card output" key={chart.id}>
            <div class="title">
              <span class="muted">
                <Time at={chart.createdAt} />
              </span>
            </div>
            <Picture of={chart} />
          </div>
        ))}
      </div>
    </>
  );
}
