import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { sandboxPath, call, type Cluster, type Member, type Sandbox } from "./api";
import { link, milliseconds } from "./format";
import { useAction, useGet, usePages } from "./hooks";
import { Alert, Command, ActionButton, Empty, Pager, Status, Table, Time } from "./parts";

function Node({ node, leads, busiest }: { node: Member; leads: boolean; busiest: number }): JSX.Element {
  const driver = ["firecracker", "qemu", "gvisor"].find((name) =>
    node.capabilities.some((has) => has.endsWith(`:${name}`)),
  );
  const facts = [
    leads ? "leader" : node.voter && "voter",
    driver ?? "isolates only",
    node.roundTripMs > 0 && `${milliseconds(node.roundTripMs)} away`,
  ];
  return (
    <li>
      <div class="line">
        <strong>{node.name}</strong>
        <Status state={node.full && node.status === "alive" ? "full" : node.status} />
      </div>
      <div class="muted">{facts.filter(Boolean).join(" · ")}</div>
      <div class="line load">
        <progress
          aria-label={`Awake on ${node.name}, against the busiest node`}
          value={node.awake}
          max={Math.max(busiest, 10)}
        />
        <span class="muted">
          {node.awake} awake · {node.replicas} stored
        </span>
      </div>
    </li>
  );
}

function Regions({ cluster: { nodes, leader, sandboxes, underReplicated } }: { cluster: Cluster }): JSX.Element {
  const regions = [...new Set(nodes.map((node) => node.region))].sort();
  const short = underReplicated.reduce((sum, group) => sum + group.sandboxes, 0);
  const down = nodes.filter((node) => node.status === "dead").length;
  const trouble = !leader
    ? "No quorum"
    : down > 0
      ? `${down} of ${nodes.length} nodes down`
      : short > 0 && `${short} short of copies`;
  return (
    <section aria-labelledby="cluster">
      <div class="heading">
        <h1 id="cluster">Cluster</h1>
        <Status state={!leader ? "dead" : trouble ? "draining" : "ok"}>{trouble || "Healthy"}</Status>
        {sandboxes > 0 && (
          <span class="muted">
            {sandboxes.toLocaleString()} {sandboxes === 1 ? "sandbox" : "sandboxes"}
          </span>
        )}
      </div>
      <div class="regions">
        {regions.map((region) => {
          const here = nodes.filter((node) => node.region === region);
          return (
            <div class="card region" key={region}>
              <h2>
                {region} {here[0].jurisdiction && <span class="tag">{here[0].jurisdiction}</span>}
              </h2>
              <ul>
                {here.map((node) => (
                  <Node
                    key={node.name}
                    node={node}
                    leads={node.name === leader}
                    busiest={Math.max(...nodes.map((n) => n.awake))}
                  />
                ))}
              </ul>
            </div>
          );
        })}
      </div>
    </section>
  );
}

function FirstSandbox(): JSX.Element {
  const action = useAction();
  async function run(): Promise<void> {
    await call("POST", sandboxPath("user-123", "/run"), { code: "6 * 7" });
    location.hash = link("user-123");
  }
  return (
    <Empty title="No sandboxes yet">
      <p>A sandbox is made the first time that you use its name. Run some code in one:</p>
      <Command text="sandbar run user-123 '6 * 7'" />
      <ActionButton action={action} work={run} primary>
        Run it from here
      </ActionButton>
      <Alert of={[action]} />
    </Empty>
  );
}

function Sandboxes(): JSX.Element {
  const [typed, setTyped] = useState("");
  const [search, setSearch] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setSearch(typed.trim()), 200);
    return () => clearTimeout(timer);
  }, [typed]);
  const pages = usePages(search);
  const [kind, text] = search.startsWith("label:") ? ["label", search.slice("label:".length)] : ["search", search];
  const list = useGet<{ sandboxes: Sandbox[]; nextCursor?: string }>(
    `v1/sandboxes?${new URLSearchParams({ limit: "25", cursor: pages.cursor, [kind]: text })}`,
    search ? 10_000 : 2000,
  );
  return (
    <section aria-labelledby="sandboxes">
      <div class="heading">
        <h2 id="sandboxes">Sandboxes</h2>
        <a href="#/namespace">Usage and audit</a>
        <input
          class="end"
          type="search"
          aria-label="Search sandboxes"
          placeholder="Search by name, or label:key=value"
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
        />
      </div>
      <Alert of={[list]} />
      <Table
        source={list}
        rows={list.data?.sandboxes}
        id={(s) => s.id}
        empty={search || pages.number > 1 ? <Empty title="No sandbox matches" /> : <FirstSandbox />}
        columns={[
          {
            title: "Name",
            cell: (s) => (
              <a class="name" href={link(s.name)}>
                {s.name}
              </a>
            ),
          },
          { title: "State", cell: (s) => <Status state={s.state} /> },
          { title: "Region", cell: (s) => s.region },
          { title: "Node", minor: true, cell: (s) => s.node },
          { title: "Runs on", minor: true, cell: (s) => (s.driver ? `${s.driver}, ${s.spec.size}` : "isolate") },
          {
            title: "Labels",
            minor: true,
            cell: (s) =>
              Object.entries(s.spec.labels ?? {})
                .slice(0, 3)
                .map(([key, value]) => (
                  <span class="tag">
                    {key}={value}
                  </span>
                )),
          },
          { title: "Created", minor: true, cell: (s) => <Time at={s.createdAt} /> },
        ]}
      />
      <Pager pages={pages} nextCursor={list.data?.nextCursor} />
    </section>
  );
}

export function Overview(): JSX.Element {
  const cluster = useGet<Cluster>("v1/cluster", 2000);
  return (
    <>
      <Alert of={[cluster]} />
      {cluster.data && <Regions cluster={cluster.data} />}
      <Sandboxes />
    </>
  );
}
