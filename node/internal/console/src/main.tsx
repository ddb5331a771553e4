import { type JSX, render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { call, token } from "./api";
import { useAction, useEvent } from "./hooks";
import { NamespacePage } from "./namespace";
import { Overview } from "./overview";
import { Alert, Form } from "./parts";
import { SandboxPage } from "./sandbox";

/** Returns the parts of the address. It first removes any token from the address, to keep that out of the history. */
function route(): string[] {
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", location.pathname);
  }
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

function SignIn({ refused }: { refused: boolean }): JSX.Element {
  const action = useAction();
  async function signIn(fields: FormData): Promise<void> {
    const text = String(fields.get("token")).trim();
    if (!/^[ -~]+$/.test(text)) throw new Error("A token has only plain letters, digits and signs.");
    token.set(text);
    await call("GET", "v1/cluster");
  }
  return (
    <section class="card sign-in">
      <h1>Sign in</h1>
      <p class="muted">
        Open the link that <code>sandbar dev</code> printed, or paste a token. It is kept until this tab closes.
      </p>
      <Form action={action} work={signIn} submit="Sign in">
        <input
          name="token"
          type="password"
          aria-label="Token"
          placeholder="Token"
          autocomplete="off"
          required
          autofocus
        />
      </Form>
      <Alert of={[action, { error: refused ? new Error("The token is unknown, expired or revoked.") : undefined }]} />
    </section>
  );
}

/** Applies the theme that the user chose, or else the system's theme. */
function applyTheme(): void {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

function switchTheme(): void {
  const dark =
    (localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  localStorage.setItem("theme", dark ? "light" : "dark");
  applyTheme();
}

function App(): JSX.Element {
  const [[page, name, ...rest], setRoute] = useState(route);
  const [access, setAccess] = useState({ token: token.get(), refused: false });
  useEvent("hashchange", () => setRoute(route()));
  useEvent("token", () => setAccess({ token: token.get(), refused: false }));
  useEvent("unauthorized", () => {
    token.set("");
    setAccess({ token: "", refused: true });
  });
  useEffect(() => {
    document.title = name ? `${name} · Sandbar` : "Sandbar";
  }, [name]);
  return (
    <>
      <header class="top">
        <a class="brand" href="#/">
          <img src="console/icon.svg" alt="" width="26" height="26" />
          Sandbar
        </a>
        <button class="quiet" onClick={switchTheme}>
          Switch theme
        </button>
        {access.token && (
          <button class="quiet" onClick={() => token.set("")}>
            Sign out
          </button>
        )}
      </header>
      <main key={access.token}>
        {!access.token ? (
          <SignIn refused={access.refused} />
        ) : page === "sandboxes" && name ? (
          <SandboxPage key={name} name={name} route={rest} />
        ) : page === "namespace" ? (
          <NamespacePage />
        ) : (
          <Overview />
        )}
      </main>
    </>
  );
}

applyTheme();
render(<App />, document.getElementById("app")!);
