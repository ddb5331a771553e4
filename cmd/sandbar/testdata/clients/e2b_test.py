"""The steps come in order, mostly on one sandbox."""

import asyncio
import os
import time
from urllib.parse import urlsplit

import e2b
import e2b_code_interpreter
import pytest

METADATA = {"team name": "a&b=c%20é", "language": "python"}


@pytest.fixture(scope="module")
def box():
    with e2b.Sandbox.create(metadata=METADATA, envs={"WHO": "ana"}) as made:
        yield made


def listed(**query):
    return [info.sandbox_id for info in e2b.Sandbox.list(e2b.SandboxQuery(**query)).next_items()]


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_lifecycle_and_metadata(box):
    assert box.get_info().metadata == METADATA
    assert listed(metadata=METADATA) == [box.sandbox_id]
    assert box.get_metrics()[0].mem_total > 0
    brief = e2b.Sandbox.create()
    brief.set_timeout(1)
    until(lambda: not brief.is_running())
    with pytest.raises(e2b.NotFoundException):
        e2b.Sandbox.connect(brief.sandbox_id)


def test_commands(box):
    assert box.commands.run('echo "$USER $PWD $WHO $X"', envs={"X": "é"}).stdout == "user /home/user ana é\n"
    with pytest.raises(e2b.CommandExitException) as failure:
        box.commands.run("echo no >&2; exit 3")
    assert (failure.value.exit_code, failure.value.stderr) == (3, "no\n")
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 100", timeout=1)
    head = box.commands.run("head -1", background=True, stdin=True)
    assert head.pid in [process.pid for process in box.commands.list()]
    box.commands.send_stdin(head.pid, "line\n")
    assert head.wait().stdout == "line\n"


def test_ptys(box):
    pty, screen = box.pty.create(e2b.PtySize(rows=24, cols=80)), []
    box.pty.resize(pty.pid, e2b.PtySize(rows=17, cols=91))
    box.pty.send_stdin(pty.pid, b"stty size; exit\n")
    pty.wait(on_pty=screen.append)
    assert b"17 91" in b"".join(screen)


def test_files_and_watches(box):
    watch, seen, data = box.files.watch_dir("/home/user"), [], os.urandom(3 << 20)
    box.files.write("d/a é.bin", data)
    assert box.files.read("/home/user/d/a é.bin", format="bytes") == data
    box.commands.run("echo guest >c")
    until(lambda: seen.extend(watch.get_new_events()) or any(event.name == "c" for event in seen))
    watch.stop()
    box.files.rename("c", "e/c")
    assert [(entry.path, entry.size) for entry in box.files.list("e")] == [("/home/user/e/c", 6)]
    box.files.remove("d")
    assert not box.files.exists("d")


def test_network_rules(box):
    site = os.environ["SITE"]
    curl, host = f"curl -sS {site} || true", urlsplit(site).hostname
    box.update_network({"deny_out": ["0.0.0.0/0"]})
    assert not box.commands.run(curl).stdout.startswith("key")
    box.update_network(
        {
            "allow_out": [host],
            "deny_out": ["0.0.0.0/0"],
            "rules": {host: [{"transform": {"headers": {"Key": "open-sesame"}}}]},
        }
    )
    assert box.commands.run(curl).stdout == "key true"


def test_pause_resume_and_snapshots(box):
    sleeper = box.commands.run("sleep 1000", background=True, timeout=0)
    box.pause()
    assert listed(metadata=METADATA, state=[e2b.SandboxState.PAUSED]) == [box.sandbox_id]
    snapshot = box.connect().create_snapshot()
    box.files.write("e/c", "later")
    with e2b.Sandbox.create(snapshot.snapshot_id) as copy:
        assert copy.files.read("e/c") == "guest\n"
        assert copy.commands.kill(sleeper.pid)
    assert e2b.Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_what_is_not_supported_is_refused_by_name(box):
    with pytest.raises(e2b.SandboxException, match="does not support E2B's watches outside"):
        box.files.watch_dir("/tmp")


def test_the_async_client_and_the_code_interpreter():
    async def use():
        async with await e2b_code_interpreter.AsyncSandbox.create() as notebook:
            seen = asyncio.Queue()
            watch = await notebook.files.watch_dir("/home/user", seen.put_nowait)
            done = await notebook.run_code(
                "import pandas as pd\n"
                "frame = pd.DataFrame({'a': [1, 2]}); frame.to_csv('f.csv'); print('é'); frame.plot(); frame"
            )
            assert (
                "".join(done.logs.stdout) == "é\n"
                and "<table" in done.results[0].html
                and done.results[1].png.startswith("iVBOR")
            )
            assert (await asyncio.wait_for(seen.get(), 60)).name == "f.csv"
            await watch.stop()
            assert (await notebook.commands.run("cat f.csv")).stdout == ",a\n0,1\n1,2\n"
            assert (await notebook.run_code("len(frame)")).text == "2"
            context = await notebook.create_code_context()
            assert (await notebook.run_code("frame", context=context)).error.name == "NameError"
            assert context.id in [other.id for other in await notebook.list_code_contexts()]

    asyncio.run(use())
