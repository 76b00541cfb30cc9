"""Every remote provider, on one loopback port. Each rejects what the real one rejects."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import ModuleType

from botocore.exceptions import BotoCoreError

from . import chat, converse, gemini, messages, responses
from .rules import Rejected
from .script import Json, Raw, Reply, Seen, Text

KEY = "provider-secret-key"
ROUTES = {
    "/chat/completions": chat,
    "/responses": responses,
    "/messages": messages,
    "/v1beta/": gemini,
    "/model/": converse,
}
COUNTS = {
    "count_tokens": "input_tokens",
    "countTokens": "totalTokens",
    "count-tokens": "inputTokens",
}
COUNTED = 4242
# How reading a request of the wrong shape fails. A real provider answers each with a 400.
MALFORMED = (AssertionError, AttributeError, LookupError, TypeError, ValueError, BotoCoreError)


def as_json(body: Json, status: int = 200, **headers: str) -> Raw:
    return Raw([json.dumps(body).encode()], status, {"content-type": "application/json", **headers})


class Providers(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script: deque[Reply | Raw] = deque()
        self.seen: list[Seen] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def say(self, *replies: Reply | Raw) -> None:
        """Queues answers. Once they are used up, the answer is `ok`."""
        self.script.extend(replies)

    @property
    def last(self) -> Seen:
        return self.seen[-1]

    def answer(self, seen: Seen) -> Raw:
        self.seen.append(seen)
        dialect: ModuleType = next(module for part, module in ROUTES.items() if part in seen.path)
        try:
            dialect.read(seen, KEY)
        except Rejected as rejected:
            return as_json(dialect.error(str(rejected)), rejected.status)
        except MALFORMED as malformed:
            return as_json(dialect.error(repr(malformed)), 400)
        for ending, key in COUNTS.items():
            if seen.path.endswith(ending):
                return as_json({key: COUNTED})
        reply = self.script.popleft() if self.script else Reply([Text("ok")])
        if isinstance(reply, Raw):
            return reply
        if not seen.stream:
            return as_json(dialect.whole(seen, reply))
        pieces = list(dialect.stream(seen, reply))
        kind = "application/vnd.amazon.eventstream" if dialect is converse else "text/event-stream"
        return Raw(
            pieces[: len(pieces) // 2 + 1] if reply.cut else pieces, headers={"content-type": kind}
        )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Providers

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answer(Seen(self.path, self.headers, body))
        self.send_response(answer.status)
        for name, value in {**answer.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [*answer.pieces, b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # The gateway hangs up once it has read an error.
            return

    def log_message(self, format: str, *args: object) -> None:
        return
