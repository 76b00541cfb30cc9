"""Every remote provider, on one loopback port. Each rejects what the real one rejects."""

import json
import threading
from collections import deque
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

from . import converse
from .routes import KEY, dialect_for, refusal
from .script import Json, Raw, Reply, Seen, Text

__all__ = ["COUNTED", "KEY", "Providers", "as_json"]

COUNTS = {
    "count_tokens": "input_tokens",
    "countTokens": "totalTokens",
    "count-tokens": "inputTokens",
}
COUNTED = 4242


def as_json(body: Json, status: int = 200, **headers: str) -> Raw:
    return Raw([json.dumps(body).encode()], status, {"content-type": "application/json", **headers})


class Providers(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script: deque[Reply | Raw] = deque()
        self.seen: list[Seen] = []
        self.refused: list[str] = []
        """A test fails if it leaves any here."""
        self.improvise: Callable[[Seen], Reply] = lambda _: Reply([Text("ok")])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def say(self, *replies: Reply | Raw) -> None:
        """Queues answers. Once they are used up, `improvise` answers."""
        self.script.extend(replies)

    @property
    def last(self) -> Seen:
        return self.seen[-1]

    def answer(self, seen: Seen) -> Raw:
        self.seen.append(seen)
        dialect = dialect_for(seen.path)
        assert dialect, f"no provider serves {seen.path}"
        if refused := refusal(dialect, seen):
            status, error = refused
            self.refused.append(f"{seen.model}: {error}")
            return as_json(error, status)
        for ending, key in COUNTS.items():
            if seen.path.endswith(ending):
                return as_json({key: COUNTED})
        reply = self.script.popleft() if self.script else self.improvise(seen)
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
        for piece in chain(answer.pieces, [b""]):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # The gateway hangs up once it has read an error.
            return

    def log_message(self, format: str, *args: object) -> None:
        return
