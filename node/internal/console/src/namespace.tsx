import type { JSX } from "preact";
import { Audit } from "./tabs/audit";
import { Usage } from "./usage";

export function NamespacePage(): JSX.Element {
  return (
    <>
      <a class="back" href="#/">
        ← Sandboxes
      </a>
      <section class="stack" aria-labelledby="usage">
        <h1 id="usage">Usage</h1>
        <Usage path="v1/usage" label="Of the whole namespace" />
      </section>
      <section class="stack" aria-labelledby="audit">
        <h2 id="audit">Audit</h2>
        <Audit />
      </section>
    </>
  );
}
