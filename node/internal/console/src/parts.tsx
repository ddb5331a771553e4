// The components that several pages share.
import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { ago } from "./format";
import type { Action, Loaded, Pages } from "./hooks";

const tones: Record<string, string> = {
  running: "good",
  alive: "good",
  ok: "good",
  starting: "warn",
  draining: "warn",
  full: "warn",
  sleeping: "",
  exited: "",
};

export function Status({ state, children }: { state: string; children?: ComponentChildren }): JSX.Element {
  return <span class={`status ${tones[state] ?? "bad"}`}>{children ?? state}</span>;
}

export function Time({ at }: { at: string }): JSX.Element {
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {ago(at)}
    </time>
  );
}

export function Alert({ of }: { of: { error?: Error }[] }): JSX.Element | null {
  const error = of.find((source) => source.error)?.error;
  return error ? (
    <p class="alert" role="alert">
      {error.message}
    </p>
  ) : null;
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): JSX.Element {
  return (
    <div class="empty">
      <h3>{title}</h3>
      {children}
    </div>
  );
}

export function Command({ text }: { text: string }): JSX.Element {
  const [copied, setCopied] = useState(false);
  return (
    <div class="command">
      <code>{text}</code>
      {navigator.clipboard && (
        <button
          onBlur={() => setCopied(false)}
          onClick={() => navigator.clipboard.writeText(text).then(() => setCopied(true))}
        >
          {copied ? "Copied" : "Copy"}
        </button>
      )}
    </div>
  );
}

interface ButtonProps {
  action: Action;
  work(): Promise<unknown>;
  /** A question that the user must confirm first. */
  ask?: string;
  primary?: boolean;
  children: ComponentChildren;
}

/**
 * A button that runs an action. It is not disabled while the action is busy, because a disabled button loses the
 * keyboard's focus.
 */
export function ActionButton({ action, work, ask, primary, children }: ButtonProps): JSX.Element {
  return (
    <button
      class={primary ? "primary" : ask ? "danger" : ""}
      aria-disabled={action.busy}
      onClick={() => (!ask || confirm(ask)) && action.run(work)}
    >
      {children}
    </button>
  );
}

interface FormProps {
  action: Action;
  work(fields: FormData): Promise<unknown>;
  submit: string;
  children: ComponentChildren;
}

export function Form({ action, work, submit, children }: FormProps): JSX.Element {
  function onSubmit(event: Event): void {
    const form = event.currentTarget as HTMLFormElement;
    event.preventDefault();
    action.run(() => work(new FormData(form)).then(() => form.reset()));
  }
  return (
    <form class="bar" onSubmit={onSubmit}>
      {children}
      <button class="primary" aria-disabled={action.busy}>
        {submit}
      </button>
    </form>
  );
}

export interface Column<T> {
  /** A column without a title holds the row's buttons. */
  title?: string;
  cell(row: T): ComponentChildren;
  /** The column is hidden on a narrow screen. */
  minor?: boolean;
}

interface TableProps<T> {
  source: Loaded<unknown>;
  rows?: T[];
  id(row: T): string | number;
  columns: Column<T>[];
  empty: ComponentChildren;
}

export function Table<T>({ source, rows, id, columns, empty }: TableProps<T>): JSX.Element | null {
  if (!rows)
    return source.error ? null : (
      <div class="card empty" aria-busy="true">
        Loading…
      </div>
    );
  if (rows.length === 0) return <div class="card">{empty}</div>;
  const kind = (column: Column<T>): string => (column.minor ? "minor" : column.title ? "" : "actions");
  return (
    <div class="card table">
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <th scope="col" class={kind(column)}>
                {column.title ?? <span class="unseen">Actions</span>}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={id(row)}>
              {columns.map((column) => (
                <td class={kind(column)}>{column.cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export function Pager({ pages, nextCursor }: { pages: Pages; nextCursor?: string }): JSX.Element | null {
  if (pages.number === 1 && !nextCursor) return null;
  return (
    <nav class="bar pager" aria-label="Pages">
      <span class="muted">Page {pages.number}</span>
      <button aria-disabled={pages.number === 1} onClick={pages.back}>
        Previous
      </button>
      <button aria-disabled={!nextCursor} onClick={() => nextCursor && pages.next(nextCursor)}>
        Next
      </button>
    </nav>
  );
}
