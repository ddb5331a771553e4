"""Tests of the client's own logic, against scripted nodes. "make test-sdks" runs them.

They use the synchronous client, which is generated from the asynchronous client and so has the same logic.
"""

import base64
import json
import socket
import threading
import unittest
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import sandbar


def reply(body="", status=200, missing=0):
    """Returns a response. If bytes are `missing`, the connection breaks before the end of the body."""

    def respond(handler):
        handler.send_response(status)
        handler.send_header("Content-Length", str(len(body) + missing))
        handler.send_header("ETag", '"v1"')
        handler.end_headers()
        handler.wfile.write(body.encode())

    return respond


def refuse(status, code):
    return reply(json.dumps({"status": status, "code": code, "detail": "refused"}), status)


def hang_up(handler):
    handler.close_connection = True


def stdout(text):
    return f'event: stdout\ndata: {{"data": "{base64.b64encode(text.encode()).decode()}"}}\n\n'


SANDBOX = json.dumps(
    dict.fromkeys(("id", "name", "state", "awakeReason", "node", "region"), "a")
    | {"copies": 1, "epoch": 1, "generation": 1, "spec": {}, "createdAt": "2026-01-02T03:04:05Z", "addedLater": 1}
)


class ClientTest(unittest.TestCase):
    def scripted_node(self, *steps):
        """Starts a server that expects exactly the given requests in order. Each step is ("METHOD target", respond)."""
        received = []

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                if self.path == "/healthz":
                    return reply()(self)
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                respond = steps[len(received)][1] if len(received) < len(steps) else refuse(418, "unexpected")
                received.append(f"{self.command} {self.path.removeprefix('/v1/sandboxes/')}")
                respond(self)

            do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = serve

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        self.addCleanup(self.assertEqual, received, [request for request, _ in steps])
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def stopped_node(self):
        """Returns the URL of a port that is reserved, and on which nothing listens."""
        reserved = self.enterContext(socket.socket())
        reserved.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{reserved.getsockname()[1]}"

    def client(self, *urls, **options):
        return self.enterContext(sandbar.Sandbar(urls, "secret", **options))

    def scripted_sandbox(self, *steps, **spec):
        return self.client(self.scripted_node(*steps)).get_sandbox("a", **spec)

    def test_a_request_whose_answer_is_lost_is_repeated_only_if_that_is_safe(self):
        mkdir = "PUT a/dir?path=d"
        box = self.scripted_sandbox(("POST a/rename", hang_up), (mkdir, hang_up), (mkdir, reply()))
        self.assertRaises(sandbar.OutcomeUnknownError, box.files.rename, "x", "y")
        box.files.mkdir("d")

    def test_a_request_moves_past_a_stopped_node_and_a_node_that_refuses_it(self):
        draining = self.scripted_node(("POST a/rename", refuse(503, "unavailable")))
        healthy = self.scripted_node(("POST a/rename", reply()), ("POST a/rename", reply()))
        box = self.client(self.stopped_node(), draining, healthy, retry_for_ms=0).get_sandbox("a")
        box.files.rename("x", "y")
        box.files.rename("x", "y")

    def test_retries_end_with_an_unavailable_error(self):
        box = self.client(self.stopped_node(), retry_for_ms=1).get_sandbox("a")
        self.assertRaises(sandbar.UnavailableError, box.sleep)

    def test_a_handle_applies_its_spec_once_and_again_after_a_deletion(self):
        mkdir = "PUT a/dir?path=d&existing=true"
        box = self.scripted_sandbox(
            ("DELETE a?existing=true", reply()),
            ("PUT a", refuse(409, "spec_conflict")),
            ("PATCH a?keepNetwork=true", reply(SANDBOX)),
            (mkdir, reply()),
            (mkdir, refuse(404, "sandbox_not_found")),
            ("PUT a", reply(SANDBOX)),
            (mkdir, reply()),
            size="s",
        )
        box.destroy()
        box.files.mkdir("d")
        box.files.mkdir("d")

    def test_a_broken_download_continues_unless_the_file_has_changed(self):
        def rest(handler):
            asked = (handler.headers["Range"], handler.headers["If-Range"])
            reply("cdef", 206 if asked == ("bytes=2-", '"v1"') else 200)(handler)

        read = "GET a/files?path=f"
        broken = (read, reply("abc", missing=3))
        box = self.scripted_sandbox(broken, (read, rest), broken, (read, reply("changed")))
        self.assertEqual(box.files.read("f"), b"abcdef")
        self.assertRaises(sandbar.ConflictError, box.files.read, "f")

    def test_a_broken_command_continues_only_with_a_key_and_repeats_no_output(self):
        result = {"exitCode": 3, "stdout": "", "stderr": "", "truncated": False, "timedOut": False}
        result |= {"usage": None, "generation": 1}
        ends_early = ("POST a/exec", reply(stdout("abc")))
        replay = ("POST a/exec", reply(f"{stdout('ab')}{stdout('cde')}event: result\ndata: {json.dumps(result)}\n\n"))
        box = self.scripted_sandbox(ends_early, replay, ends_early)
        done = box.exec("x", idempotency_key="k")
        self.assertEqual((done.stdout, done.exit_code), ("abcde", 3))
        self.assertRaises(sandbar.OutcomeUnknownError, box.exec, "x")

    def test_keys_change_case_on_the_wire_but_the_users_own_keys_do_not(self):
        bodies = []

        def record(handler):
            bodies.append(json.loads(handler.body))
            reply(SANDBOX)(handler)

        info = self.scripted_sandbox(("PATCH a", record)).update(sleep_after="1m", env={"my_key": None})
        self.assertEqual(bodies, [{"sleepAfter": "1m", "env": {"my_key": None}}])
        self.assertEqual(info.created_at, datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC))

    def test_a_list_follows_its_cursor(self):
        node = self.scripted_node(
            ("GET /v1/sandboxes?label=k%3Dv", reply(f'{{"sandboxes": [{SANDBOX}], "nextCursor": "c"}}')),
            ("GET /v1/sandboxes?cursor=c&label=k%3Dv", reply(f'{{"sandboxes": [{SANDBOX}]}}')),
        )
        self.assertEqual([box.name for box in self.client(node).list_sandboxes(labels={"k": "v"})], ["a", "a"])

    def test_a_name_that_a_url_would_resolve_is_refused_locally(self):
        client = self.client(self.scripted_node())
        for name in ("", ".", ".."):
            self.assertRaises(sandbar.InvalidRequestError, client.get_sandbox, name)
            self.assertRaises(sandbar.InvalidRequestError, client.delete_secret, name)
