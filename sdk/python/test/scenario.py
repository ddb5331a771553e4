"""Each SDK has this scenario. TestEachSDK installs the package, and kills the first node at /halfway.

With the argument "sync" it takes the waiting out of its own source.
"""

import asyncio
import contextlib
import io
import os
import re
import sys
from urllib.parse import quote
from urllib.request import urlopen

import sandbar
import sandbar.aio

MODE = sys.argv[1]
sdk, Client = (sandbar, sandbar.Sandbar) if MODE == "sync" else (sandbar.aio, sandbar.aio.AsyncSandbar)


def control(path):
    return urlopen(os.environ["CONTROL"] + path).read().decode()


@contextlib.contextmanager
def fails(kind, code):
    try:
        yield
    except kind as error:
        assert error.code == code, error
    else:
        raise AssertionError(f"no {code}")


async def gives(box, code, want, **options):
    result = await box.run_code(code, **options)
    assert (result.result, result.error) == (want, None), result


async def until(items, holds):
    while not holds(await anext(items)):
        pass


async def shows(terminal, text):
    seen = b""
    while text not in seen:
        seen += await anext(terminal)
    return seen


async def query(text, size):
    return text * size


async def scenario():
    # The spec comes before whichever request is first, and again after a deletion.
    name = f"{MODE}|Ana-B_c/é?#%"
    box = sdk.get_sandbox(name, region="b", size="nano", sleep_after="1h", env={"WHO_is": "ana"})
    await gives(box, "process.env.WHO_is", "ana")
    await sdk.get_sandbox(name).destroy()
    await gives(box, "process.env.WHO_is", "ana")
    await sdk.get_sandbox(name).destroy()
    await gives(box, "await env.same(process.env.WHO_is)", "ana", bindings={"same": lambda value: value})
    await gives(sdk.get_sandbox(name, env={"MORE": "1"}), "process.env.MORE", "1")
    info = await box.update(env={"MORE": None})
    assert (info.spec["sleep_after"], info.spec["env"], info.created_at.year > 2000) == (
        "1h",
        {"WHO_is": "ana"},
        True,
    ), info
    with fails(sandbar.ConflictError, "spec_conflict"):
        await sdk.get_sandbox(name, template="other").run_code("1")
    with fails(sandbar.NotFoundError, "sandbox_not_found"):
        await sdk.get_sandbox(MODE + "-none").info()
    with fails(sandbar.InvalidRequestError, "invalid_request"):
        await box.run_code("1", timeout=1)
    with fails(sandbar.AccessError, "unauthorized"):
        await Client(token="wrong").run_code("await env.f()", bindings={"f": print})
    with fails(sandbar.InvalidRequestError, "invalid_request"):
        sdk.get_sandbox("..")

    # Runs, and bindings.
    assert (await box.run_code("null.x")).error.name == "TypeError"
    async with Client() as client:
        await gives(client, "input.a_b + 1", 2, input={"a_b": 1})
        await client.set_secret(MODE, "s3cret-value", hosts=["site.test"])
    code = (
        "[...await Promise.all([1, 200, 70000].map(async (n) => (await env.db.query('é'.repeat(n), 2)).length)), "
        "await env.db.fail().catch((e) => /by zero/.test(e))]"
    )
    await gives(box, code, [2, 400, 140000, True], bindings={"db": {"query": query, "fail": lambda: 1 / 0}})

    # Files.
    data = os.urandom(24 << 20)
    await box.files.write("d/large", io.BytesIO(data))
    await box.files.write("d/a b+&.sh", "\ufeffé\r\n", mode=0o750)
    with fails(sandbar.ConflictError, "precondition_failed"):
        await box.files.write("d/large", "", exclusive=True)
    assert await box.files.read_text("d/a b+&.sh") == "\ufeffé\r\n"
    await box.files.mkdir("d/e/f")
    await box.files.rename("d/a b+&.sh", "d/moved")
    assert [entry.name for entry in await box.files.list("d")] == ["e", "large", "moved"]
    assert (await box.files.stat("d/moved")).mode == 0o750
    await box.files.remove("d/e", recursive=True)
    assert not await box.files.exists("d/e")
    with fails(sandbar.NotFoundError, "file_not_found"):
        await box.files.read("d/e")

    # The network.
    visit = f"await fetch('{os.environ['SITE']}').then((r) => r.text(), () => 'denied')"
    await gives(box, visit, "denied")
    await box.set_network(rules=[{"host": "site.test", "cleartext": True, "headers": {"Key": f"${{secret:{MODE}}}"}}])
    await gives(box, visit, "welcome")
    async with Client() as client:
        stale = await client.get_sandbox(box.name, network={"preset": "open"}).create()
    assert (stale.spec["network"]["preset"], stale.network_pinned) == ("locked", True), stale

    # Commands.
    with fails(sandbar.SandbarError, "too_large"):
        await box.exec("cat", stdin="x" * 50_000_000)
    done = await box.exec(["sh", "-c", 'od -An -tx1; echo "$1 $WHO_is" >&2; exit 3', "sh", "$HOME"], stdin=b"\xff\0")
    assert (done.stdout, done.stderr, done.exit_code) == (" ff 00\n", "$HOME ana\n", 3), done
    pieces = []
    assert (await box.exec(r"printf '\303'; sleep 0.2; printf '\251'", on_stdout=pieces.append)).stdout == "é"
    assert pieces == ["é"]
    async with contextlib.aclosing(box.exec_stream("echo; exec sleep 777")) as stream:
        await anext(stream)
    assert (await box.exec("while pgrep -f 'sleep 77[7]'; do sleep 0.1; done", timeout_ms=60_000)).exit_code == 0
    await box.exec(
        "git init -qb trunk /tmp/lib.git && cd /tmp/lib.git && echo hi >f && git add f && "
        "git -c user.name=u -c user.email=u@example.com commit -qm f"
    )
    assert (
        await box.files.read(await box.git_checkout("file:///tmp/lib.git", branch="trunk", depth=1) + "/f") == b"hi\n"
    )
    with fails(sandbar.CommandError, "command_failed"):
        await box.git_checkout("--upload-pack=touch", dir="x")

    # Processes and previews.
    server = await box.start_process("echo 'port (8000)'; exec python3 -m http.server 8000 -d lib")
    assert await server.wait_for_log("t (8000)") == "port (8000)"
    await server.wait_for_port(8000)
    assert control("/visit?url=" + quote((await box.expose_port(8000, public=True)).url + "f")) == "hi\n"
    with fails(sandbar.WaitTimeoutError, "wait_timeout"):
        await server.wait_for_log(re.compile("never", re.I), timeout_ms=50)
    await server.kill()
    assert (await server.wait_for_exit()).signal == "SIGTERM"
    with fails(sandbar.ProcessExitedError, "process_exited"):
        await server.wait_for_port(8001)

    # Snapshots, forks and the scoped form.
    with contextlib.suppress(ZeroDivisionError):
        async with sdk.temporary_sandbox(region="b", labels={"scratch": MODE}) as scratch:
            await scratch.files.write("f", "before")
            snapshot, fork = await scratch.snapshot("one"), await scratch.fork(MODE + "-fork")
            await scratch.files.write("f", "after")
            await scratch.restore(snapshot.id)
            assert await scratch.files.read("f") == await fork.files.read("f") == b"before"
            raise ZeroDivisionError
    async with Client() as client:
        assert [info.name async for info in client.list_sandboxes(labels={"scratch": MODE})] == [fork.name]
    await fork.destroy()
    with fails(sandbar.NotFoundError, "sandbox_not_found"):
        await fork.run_code("1")

    # All of these go through the first node, which also owns doomed.
    doomed = sdk.get_sandbox(MODE + "-doomed", region="a")
    await gives(doomed, "var lost = 1; require('fs').writeFileSync('kept', 'yes')", None)
    cat = await box.start_process("cat")
    log = cat.stream_logs()
    await cat.write("one\n")
    assert (await anext(log)).text == "one\n"
    watcher, terminal = await box.watch(), await box.terminal(cols=91, rows=17)
    await terminal.write("stty size; read -r; echo gap$((1 + 1))\r")
    await shows(terminal, b"17 91")
    once = "echo x >>/tmp/{0}; echo begun; until test -e go; do sleep 0.1; done; cat /tmp/{0}".format
    keyed, bare = box.exec_stream(once("keyed"), idempotency_key="k"), box.exec_stream(once("bare"))
    alone = Client(os.environ["SANDBAR_URL"].split(",")[0], retry_for_ms=100)
    stranded = alone.get_sandbox(name).exec_stream(once("stranded"), idempotency_key="s")
    assert (await anext(keyed)).text == (await anext(bare)).text == (await anext(stranded)).text == "begun\n"
    download = box.files.stream("d/large")
    first = await anext(download)

    control("/halfway")

    for stream in (bare, stranded):
        with fails(sandbar.OutcomeUnknownError, "outcome_unknown"):
            await anext(stream)
    await gives(doomed, "typeof lost + require('fs').readFileSync('kept')", "undefinedyes")
    await cat.write("two\n", close=True)
    async with watcher:
        await until(watcher, lambda change: change.type == "overflow")
        await box.files.write("go", "")
        await until(watcher, lambda change: change.path == "/workspace/go")
    assert "".join([output.text async for output in log]) == "two\n"
    assert "".join([getattr(event, "text", "") async for event in keyed]) == "x\n"
    assert (await box.exec("cat /tmp/bare")).stdout == "x\n"
    assert first + b"".join([part async for part in download]) == data
    async with await box.terminal() as other:
        await other.write("\r")
    assert b"17 91" not in await shows(terminal, b"gap2")
    await terminal.write("exit 5\r")
    assert all([output async for output in terminal]) and terminal.exit_code == 5
    await box.restart()
    with fails(sandbar.NotFoundError, "not_found"):
        await cat.info()
    with fails(sandbar.UnavailableError, "unavailable"):
        await alone.run_code("1")
    await box.destroy()


if MODE != "sync":
    asyncio.run(scenario())
elif __name__ == "__main__":
    source = re.sub(r"async |await (?!env|fetch|Promise)|\ba(?=next|closing)", "", open(__file__).read()).replace(
        "map((n)", "map(async (n)"
    )
    exec(compile(source, __file__, "exec"), blocking := {"__name__": "blocking"})
    blocking["scenario"]()
