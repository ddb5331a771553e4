import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { sandboxPath, call, download, Problem, send } from "../api";
import { bytes, link } from "../format";
import { useAction, useGet, usePages } from "../hooks";
import { Alert, ActionButton, Empty, Pager, Table, Time } from "../parts";
import type { TabProps } from "./props";

interface Entry {
  name: string;
  type: "file" | "dir" | "symlink";
  size: number;
  modifiedAt: string;
  target?: string;
}

const maxText = 256 << 10;
const maxImage = 16 << 20;
/** SVG is left out, since it can hold scripts. */
const images: Record<string, string> = {
  png: "image/png",
  jpg: "image/jpeg",
  jpeg: "image/jpeg",
  gif: "image/gif",
  webp: "image/webp",
};

interface Content {
  size?: number;
  text?: string;
  image?: string;
  error?: Error;
}

async function read(name: string, path: string): Promise<Content> {
  const type = images[path.split(".").at(-1)!.toLowerCase()];
  const response = await send("GET", sandboxPath(name, "/files", { path }), undefined, {
    Range: `bytes=0-${(type ? maxImage : maxText) - 1}`,
  });
  const blob = await response.blob();
  const size = Number(response.headers.get("Content-Range")?.split("/")[1] ?? blob.size);
  if (type) return { size, image: size <= maxImage ? URL.createObjectURL(new Blob([blob], { type })) : undefined };
  const text = await blob.text();
  return { size, text: text.includes("\0") ? undefined : text };
}

function File({ name, path }: { name: string; path: string }): JSX.Element {
  const [content, setContent] = useState<Content>({});
  const action = useAction();
  useEffect(() => {
    const reading = read(name, path).catch((error: Error): Content =>
      error instanceof Problem && error.status === 416 ? { size: 0, text: "" } : { error },
    );
    reading.then(setContent);
    return () => void reading.then(({ image }) => image && URL.revokeObjectURL(image));
  }, [name, path]);
  const { size, text, image } = content;
  return (
    <>
      <Alert of={[action, content]} />
      {size !== undefined && (
        <div class="card output">
          <div class="title">
            <span class="muted grow">
              {bytes(size)}
              {text && size > maxText && `, of which the first ${bytes(maxText)} are shown`}
            </span>
            <ActionButton
              action={action}
              work={() => download(sandboxPath(name, "/files", { path }), path.split("/").at(-1)!)}
            >
              Download
            </ActionButton>
          </div>
          {image ? (
            <img src={image} alt={path} />
          ) : text !== undefined ? (
            <pre tabIndex={0}>{text}</pre>
          ) : (
            <Empty title="This file cannot be shown here" />
          )}
        </div>
      )}
    </>
  );
}

function Directory({ name, path }: { name: string; path: string }): JSX.Element {
  const pages = usePages();
  const list = useGet<{ entries: Entry[]; nextCursor?: string }>(
    sandboxPath(name, "/dir", { path, limit: "200", cursor: pages.cursor }),
  );
  const action = useAction(list.reload);
  const picker = useRef<HTMLInputElement>(null);
  async function upload(files: Iterable<globalThis.File>): Promise<void> {
    for (const file of [...files]) {
      const to = sandboxPath(name, "/files", { path: path + file.name });
      await send("PUT", to, file, { "If-None-Match": "*" }).catch(async (error: Error) => {
        if (!(error instanceof Problem && error.status === 412)) throw error;
        if (confirm(`Replace ${file.name}?`)) await send("PUT", to, file);
      });
    }
    picker.current!.value = "";
  }
  const save = (e: Entry): Promise<void> =>
    download(
      sandboxPath(name, e.type === "dir" ? "/archive" : "/files", { path: path + e.name }),
      e.type === "dir" ? `${e.name}.tar` : e.name,
    );
  return (
    <>
      <div class="bar over">
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={(event) => action.run(() => upload(event.currentTarget.files ?? []))}
        />
        <button onClick={list.reload}>Refresh</button>
        <button class="primary" aria-disabled={action.busy} onClick={() => picker.current!.click()}>
          Upload
        </button>
      </div>
      <Alert of={[action, list]} />
      <Table
        source={list}
        rows={list.data?.entries}
        id={(e) => e.name}
        empty={<Empty title="This directory is empty" />}
        columns={[
          {
            title: "Name",
            cell: (e) => (
              <>
                <a class="name mono" href={link(name, "files", path + e.name + (e.type === "dir" ? "/" : ""))}>
                  {e.name}
                  {e.type === "dir" && "/"}
                </a>
                {e.target && <span class="muted mono"> → {e.target}</span>}
              </>
            ),
          },
          { title: "Size", cell: (e) => e.type === "file" && bytes(e.size) },
          { title: "Modified", minor: true, cell: (e) => <Time at={e.modifiedAt} /> },
          {
            cell: (e) => (
              <>
                <ActionButton action={action} work={() => save(e)}>
                  Download
                </ActionButton>
                <ActionButton
                  action={action}
                  work={() => call("DELETE", sandboxPath(name, "/files", { path: path + e.name, recursive: "true" }))}
                  ask={`Delete ${e.name}?`}
                >
                  Delete
                </ActionButton>
              </>
            ),
          },
        ]}
      />
      <Pager pages={pages} nextCursor={list.data?.nextCursor} />
    </>
  );
}

/** A directory's path ends with a slash. */
export function Files({ sandbox: { name }, item }: TabProps): JSX.Element {
  const path = item || "/workspace/";
  const steps = path.match(/[^/]+\/?/g) ?? [];
  return (
    <>
      <nav class="path mono" aria-label="Path">
        /
        {steps.map((step, i) => (
          <a href={link(name, "files", `/${steps.slice(0, i + 1).join("")}`)}>{step}</a>
        ))}
      </nav>
      {path.endsWith("/") ? (
        <Directory key={path} name={name} path={path} />
      ) : (
        <File key={path} name={name} path={path} />
      )}
    </>
  );
}
