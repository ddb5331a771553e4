import type { Sandbox } from "../api";

/** What a sandbox's page passes to each of its tabs. */
export interface TabProps {
  sandbox: Sandbox;
  /** The part of the address after the tab's name, such as a file's path or a process's ID. It may be empty. */
  item: string;
}
