"""A handle on one sandbox."""

import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

from .._codec import dump
from .._generated import routes, wire
from .._generated.wire import ExecResult, Result, SandboxInfo
from .._output import Output
from ..errors import CommandError
from .files import AsyncFiles, AsyncWatcher
from .process import AsyncProcess
from .runs import AsyncJob, Bindings, Listener, command_fields
from .sandbox_sender import AsyncSandboxSender
from .terminal import AsyncTerminal


class AsyncSandbox:
    """A handle, which costs nothing to make. The first run, command, write or terminal creates the sandbox.

    With an `idempotency_key`, a run or a command goes on if its connection breaks. The SDK then fetches the result
    over a new connection.
    """

    def __init__(self, name: str, sender: AsyncSandboxSender) -> None:
        self.name = name
        self.files = AsyncFiles(sender)
        self._sender = sender

    def _run_job(self, code: str, run: wire.Run, key: str | None, bindings: Bindings) -> AsyncJob[Result]:
        post = routes.run(self.name, dump(wire.Run, run, {"code": code}))
        return AsyncJob(self._sender, post, key, bindings, routes.run_with_bindings(self.name))

    def _exec_job(self, command: dict[str, Any], options: wire.Exec, key: str | None) -> AsyncJob[ExecResult]:
        return AsyncJob(self._sender, routes.exec(self.name, dump(wire.Exec, options, command)), key)

    async def run_code(
        self,
        code: str,
        *,
        bindings: Bindings = None,
        on_stdout: Listener = None,
        on_stderr: Listener = None,
        idempotency_key: str | None = None,
        **run: Unpack[wire.Run],
    ) -> Result:
        """Runs a cell of code, in JavaScript unless `language` says otherwise.

        If the code fails, the result has an `error`. The code finds `bindings` in `env`. Each binding is a function,
        a dictionary of functions, or True for a binding that the operator registered.
        """
        return await self._run_job(code, run, idempotency_key, bindings).result(on_stdout, on_stderr)

    def run_code_stream(
        self, code: str, *, bindings: Bindings = None, idempotency_key: str | None = None, **run: Unpack[wire.Run]
    ) -> AsyncGenerator[Output | Result, None]:
        """Runs a cell of code, and yields its output and then its result, whose `stdout` and `stderr` are empty."""
        return self._run_job(code, run, idempotency_key, bindings).stream()

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = "",
        on_stdout: Listener = None,
        on_stderr: Listener = None,
        idempotency_key: str | None = None,
        **options: Unpack[wire.Exec],
    ) -> ExecResult:
        """Runs a line of bash, or a program with its arguments, in the sandbox's VM."""
        return await self._exec_job(command_fields(command, stdin), options, idempotency_key).result(
            on_stdout, on_stderr
        )

    def exec_stream(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = "",
        idempotency_key: str | None = None,
        **options: Unpack[wire.Exec],
    ) -> AsyncGenerator[Output | ExecResult, None]:
        """Runs a command, and yields its output and then its result. Closing the stream early kills the command."""
        return self._exec_job(command_fields(command, stdin), options, idempotency_key).stream()

    async def interrupt(self, context: str = "main") -> None:
        """Cancels the runs in progress in a context. Python keeps its variables."""
        await self._sender.call(routes.interrupt(self.name, {"context": context}))

    async def list_contexts(self) -> list[wire.CodeContext]:
        """Returns the contexts, which are the named sets of variables in the sandbox's VM."""
        return await self._sender.collect(routes.list_contexts(self.name))

    async def delete_context(self, context: str) -> None:
        await self._sender.call(routes.delete_context(self.name, context))

    async def start_process(
        self, command: str | Sequence[str], *, stdin: str | bytes = "", **options: Unpack[wire.ProcessRequest]
    ) -> AsyncProcess:
        """Starts a command in the background."""
        request = routes.start_process(self.name, dump(wire.ProcessRequest, options, command_fields(command, stdin)))
        info = await self._sender.call(replace(request, creates_sandbox=True))
        return AsyncProcess(self._sender, info["id"], info["pid"])

    async def get_process(self, id: str) -> AsyncProcess:
        info = await self._sender.call(routes.get_process(self.name, id))
        return AsyncProcess(self._sender, id, info["pid"])

    async def list_processes(self) -> list[wire.ProcessInfo]:
        return await self._sender.collect(routes.list_processes(self.name))

    async def watch(self, path: str = ".") -> AsyncWatcher:
        """Watches a path for changes. It returns once the node is watching, so no later change is missed."""
        return AsyncWatcher(self._sender, path, await self._sender.open(routes.watch(self.name, path=path)))

    async def git_checkout(
        self, url: str, *, branch: str = "", dir: str = "", depth: int = 0, **options: Unpack[wire.Exec]
    ) -> str:
        """Clones a repository, and returns its directory, which has the repository's name by default.

        The sandbox's network must allow the repository's host.
        """
        dir = dir or re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git")
        flags = [f"--{name}={value}" for name, value in (("branch", branch), ("depth", depth)) if value]
        options["env"] = {"GIT_TERMINAL_PROMPT": "0"} | options.get("env", {})
        result = await self.exec(["git", "clone", "--quiet", *flags, "--", url, dir], **options)
        if result.exit_code != 0:
            ending = "timed out" if result.timed_out else f"exited with {result.exit_code}"
            error = CommandError(f"git clone {ending}: {result.stderr.strip()[-2000:]}", "command_failed")
            error.result = result
            raise error
        return dir

    async def expose_port(self, port: int, *, public: bool = False) -> wire.Port:
        """Gives a port a preview URL. The URL contains a token, unless the port is public."""
        request = routes.expose_port(self.name, port, {"public": public})
        return await self._sender.call(replace(request, repeatable=True, creates_sandbox=True))

    async def unexpose_port(self, port: int) -> None:
        await self._sender.call(replace(routes.unexpose_port(self.name, port), repeatable=True))

    async def list_ports(self) -> list[wire.Port]:
        return await self._sender.collect(routes.list_ports(self.name))

    async def terminal(
        self,
        session: str = "main",
        *,
        mode: Literal["control", "watch"] = "control",
        **start: Unpack[wire.TerminalRequest],
    ) -> AsyncTerminal:
        """Attaches to a session. Unless `mode` is "watch", it first starts the session if that is not running."""
        mode = "watch" if session == "activity" else mode
        if mode != "watch":
            request = routes.start_terminal(self.name, session, dump(wire.TerminalRequest, start))
            await self._sender.call(replace(request, creates_sandbox=True))
        query = {"session": session, "mode": mode} | {key: start.get(key) for key in ("shell", "cols", "rows")}
        terminal = AsyncTerminal(self._sender, query)
        await terminal._attach()
        return terminal

    async def create_ticket(self, **options: Unpack[wire.TicketRequest]) -> wire.Ticket:
        """Makes a credential with which a web page can attach to one session."""
        request = routes.create_ticket(self.name, dump(wire.TicketRequest, options))
        return await self._sender.call(replace(request, repeatable=True))

    async def snapshot(self, label: str = "") -> wire.Snapshot:
        """Saves the sandbox's files and processes."""
        return await self._sender.call(routes.create_snapshot(self.name, {"label": label}))

    async def list_snapshots(self) -> list[wire.Snapshot]:
        return await self._sender.collect(routes.list_snapshots(self.name))

    async def restore(self, id: str) -> SandboxInfo:
        """Rolls the files and the processes back to a snapshot."""
        return await self._sender.call(routes.restore_snapshot(self.name, id))

    async def delete_snapshot(self, id: str) -> None:
        await self._sender.call(routes.delete_snapshot(self.name, id))

    async def fork(self, name: str) -> "AsyncSandbox":
        """Makes a new sandbox with the same spec, files and processes.

        If the fork is deleted, the returned handle does not create it again.
        """
        await self._sender.call(routes.fork(self.name, {"name": name}))
        return AsyncSandbox(name, AsyncSandboxSender(self._sender.cluster, name, {}, never_create=True))

    async def create(self) -> SandboxInfo:
        """Creates the sandbox now, unless it exists, and applies the handle's spec."""
        return await self._sender.apply_spec()

    async def info(self) -> SandboxInfo:
        """Describes the sandbox, and does not wake it."""
        return await self._sender.call(routes.get_sandbox(self.name))

    async def update(self, **changes: Unpack[wire.SpecPatch]) -> SandboxInfo:
        """Merges changes into the sandbox's spec. A None in `env` or `labels` removes its key."""
        return await self._sender.call(routes.update_sandbox(self.name, dump(wire.SpecPatch, changes)))

    async def set_network(self, **network: Unpack[wire.Network]) -> SandboxInfo:
        """Replaces the sandbox's network policy. The new policy also applies to connections that are open."""
        return await self.update(network=network)

    async def sleep(self) -> SandboxInfo:
        """Saves the sandbox's VM, and drops the variables of its isolate."""
        return await self._sender.call(routes.sleep(self.name))

    async def restart(self, *, reset_system: bool = False) -> SandboxInfo:
        """Ends the sandbox's runs and processes, and drops its variables."""
        return await self._sender.call(routes.restart(self.name, {"resetSystem": reset_system}))

    async def commit(self) -> SandboxInfo:
        """Makes the writes of background processes durable now."""
        return await self._sender.call(replace(routes.commit(self.name), repeatable=True))

    async def destroy(self) -> None:
        """Deletes the sandbox, with its files and snapshots."""
        await self._sender.call(replace(routes.delete_sandbox(self.name), repeatable=True, skip_spec=True))
