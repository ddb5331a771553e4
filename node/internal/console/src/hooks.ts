import { useEffect, useState } from "preact/hooks";
import { call } from "./api";

export interface Loaded<T> {
  data?: T;
  error?: Error;
  reload(): void;
}

/** Fetches a path, and with `pauseMs` polls it while the page is visible. After an error, the last data is kept. */
export function useGet<T>(path: string, pauseMs?: number): Loaded<T> {
  const [state, setState] = useState<{ path: string; data?: T; error?: Error }>({ path });
  const [round, setRound] = useState(0);
  useEffect(() => {
    let timer = 0;
    let live = true;
    async function load(first: boolean): Promise<void> {
      if (first || !document.hidden) {
        const next = await call<T>("GET", path).then(
          (data) => ({ data, error: undefined }),
          (error: Error) => ({ error }),
        );
        if (live) setState((was) => ({ ...(was.path === path && was), ...next, path }));
      }
      if (live && pauseMs) timer = setTimeout(() => load(false), pauseMs);
    }
    load(true);
    return () => {
      live = false;
      clearTimeout(timer);
    };
  }, [path, pauseMs, round]);
  return { ...(state.path === path && state), reload: () => setRound((n) => n + 1) };
}

export interface Action {
  busy: boolean;
  error?: Error;
  run(work: () => Promise<unknown>): Promise<void>;
}

/** Runs one piece of work at a time, and then calls `after`, whether or not the work succeeded. */
export function useAction(after?: () => void): Action {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  async function run(work: () => Promise<unknown>): Promise<void> {
    if (state.busy) return;
    setState({ busy: true });
    setState(
      await work().then(
        () => ({ busy: false }),
        (error: Error) => ({ busy: false, error }),
      ),
    );
    after?.();
  }
  return { ...state, run };
}

export interface Pages {
  cursor: string;
  number: number;
  next(cursor: string): void;
  back(): void;
}

/** Keeps the cursor of each page of a list that has been visited, so that the user can go back. */
export function usePages(listing = ""): Pages {
  const [state, setState] = useState({ listing, cursors: [] as string[] });
  const cursors = state.listing === listing ? state.cursors : [];
  return {
    cursor: cursors.at(-1) ?? "",
    number: cursors.length + 1,
    next: (cursor) => setState({ listing, cursors: [...cursors, cursor] }),
    back: () => setState({ listing, cursors: cursors.slice(0, -1) }),
  };
}

export function useEvent(name: string, listener: () => void): void {
  useEffect(() => {
    addEventListener(name, listener);
    return () => removeEventListener(name, listener);
  });
}
