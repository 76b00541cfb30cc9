#!/usr/bin/env python3
"""An MCP command that gives agents one tool. Install it on PATH as `crabtalk-wordcount`."""

import fcntl
import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

NAME = "wordcount"
RUN = Path(os.environ.get("CRABTALK_HOME") or Path.home() / ".crabtalk") / "run"
TOOL = {
    "name": "count_words",
    "description": "Count the words in a text",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        about = {"name": NAME, "version": "1"}
        result = {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}}
        return {"result": {**result, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        words = str(params.get("arguments", {}).get("text", "")).split()
        return {"result": {"content": [{"type": "text", "text": f"{len(words)} words"}]}}
    return {"error": {"code": -32601, "message": f"no method {method}"}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "Origin" in self.headers:  # Web pages can reach loopback too.
            self.reply(403)
        elif "id" not in call:  # A notification.
            self.reply(202)
        else:
            outcome = answer(call["method"], call.get("params") or {})
            self.reply(200, json.dumps({"jsonrpc": "2.0", "id": call["id"], **outcome}))

    def do_GET(self) -> None:
        self.reply(405)

    def reply(self, status: int, body: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


def run() -> None:
    """Holds the lock that says the service is running, and announces its port."""
    RUN.mkdir(mode=0o700, parents=True, exist_ok=True)
    port_file = RUN / f"{NAME}.port"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with (RUN / f"{NAME}.pid").open("a") as pid_file:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        try:
            pid_file.truncate(0)
            print(os.getpid(), file=pid_file, flush=True)
            port_file.write_text(str(server.server_port))
            server.serve_forever()
        finally:
            port_file.unlink(missing_ok=True)
            pid_file.truncate(0)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["run", *_]:
            run()
        case ["start" | "stop" as verb, *flags]:
            os.execvp("crabtalk", ["crabtalk", "service", verb, NAME, *flags])
        case ["logs", *flags]:
            os.execvp("crabtalk", ["crabtalk", "logs", NAME, *flags])
        case _:
            sys.exit(f"usage: crabtalk {NAME} start|stop|run|logs")
