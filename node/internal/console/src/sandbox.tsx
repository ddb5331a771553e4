import type { JSX } from "preact";
import { sandboxPath, call, Problem, type Sandbox } from "./api";
import { link } from "./format";
import { useAction, useGet } from "./hooks";
import { Alert, ActionButton, Empty, Status, Time } from "./parts";
import { Audit } from "./tabs/audit";
import { Charts } from "./tabs/charts";
import { Code } from "./tabs/code";
import { Files } from "./tabs/files";
import { Metrics, useSamples } from "./tabs/metrics";
import { Previews } from "./tabs/previews";
import { Processes } from "./tabs/processes";
import { Recordings } from "./tabs/recordings";
import { Snapshots } from "./tabs/snapshots";
import { Activity, Terminals } from "./tabs/terminals";

const tabs = { Activity, Terminals, Code, Charts, Files, Processes, Previews, Snapshots, Recordings, Audit };

function Header({ sandbox, reload }: { sandbox: Sandbox; reload(): void }): JSX.Element {
  const { name, spec } = sandbox;
  const action = useAction(reload);
  async function remove(): Promise<void> {
    await call("DELETE", sandboxPath(name));
    location.hash = "#/";
  }
  return (
    <>
      <div class="heading">
        <h1 class="name">{name}</h1>
        <Status state={sandbox.state}>
          {sandbox.state}
          {sandbox.awakeReason && ` · ${sandbox.awakeReason}`}
        </Status>
        <div class="bar end">
          <ActionButton action={action} work={() => call("POST", sandboxPath(name, "/sleep"))}>
            Sleep
          </ActionButton>
          <ActionButton
            action={action}
            work={() => call("POST", sandboxPath(name, "/restart"))}
            ask="End this sandbox's processes and variables? Its files stay."
          >
            Restart
          </ActionButton>
          <ActionButton
            action={action}
            work={remove}
            ask="Delete this sandbox, with its files, snapshots and recordings?"
          >
            Delete
          </ActionButton>
        </div>
      </div>
      <dl class="facts">
        <div>
          <dt>Region</dt>
          <dd>{sandbox.region}</dd>
        </div>
        <div>
          <dt>Node</dt>
          <dd>{sandbox.node}</dd>
        </div>
        <div>
          <dt>Runs on</dt>
          <dd>{sandbox.driver ? `${sandbox.driver}, ${spec.size}` : "isolate"}</dd>
        </div>
        <div>
          <dt>Network</dt>
          <dd>
            {spec.network?.preset}
            {spec.network?.rules &&
              `, ${spec.network.rules.length} ${spec.network.rules.length === 1 ? "rule" : "rules"}`}
          </dd>
        </div>
        <div>
          <dt>Copies</dt>
          <dd>{sandbox.copies}</dd>
        </div>
        <div>
          <dt>Created</dt>
          <dd>
            <Time at={sandbox.createdAt} />
          </dd>
        </div>
      </dl>
      <Alert of={[action]} />
      {sandbox.notice && <p class="alert notice">{sandbox.notice}</p>}
    </>
  );
}

export function SandboxPage({
  name,
  route: [tab = "activity", item = ""],
}: {
  name: string;
  route: string[];
}): JSX.Element {
  const found = useGet<Sandbox>(sandboxPath(name), 2000);
  const samples = useSamples(name);
  const sandbox = found.data;
  const Tab = Object.entries(tabs).find(([title]) => title.toLowerCase() === tab)?.[1];
  const back = (
    <a class="back" href="#/">
      ← Sandboxes
    </a>
  );
  if (found.error instanceof Problem && found.error.status === 404) {
    return (
      <>
        {back}
        <div class="card">
          <Empty title="There is no such sandbox">
            <p>It may have been deleted.</p>
          </Empty>
        </div>
      </>
    );
  }
  return (
    <>
      {back}
      <Alert of={[found]} />
      {sandbox && (
        <>
          <Header sandbox={sandbox} reload={found.reload} />
          <nav class="tabs" aria-label="Sandbox">
            {[...Object.keys(tabs), "Metrics"].map((title) => (
              <a href={link(name, title.toLowerCase())} aria-current={title.toLowerCase() === tab ? "page" : undefined}>
                {title}
              </a>
            ))}
          </nav>
          <section class="stack" key={sandbox.id + tab}>
            {Tab ? <Tab sandbox={sandbox} item={item} /> : <Metrics sandbox={sandbox} samples={samples} />}
          </section>
        </>
      )}
    </>
  );
}
