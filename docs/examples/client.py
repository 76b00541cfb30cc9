#!/usr/bin/env python3
"""A CrabTalk client: sends one message and prints the answer as it streams.

It needs the module that this command makes from the protocol's definition:

    python -m grpc_tools.protoc -Iproto --python_out=. --pyi_out=. crabtalk.proto
"""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import crabtalk_pb2 as wire

HOME = Path(os.environ.get("CRABTALK_HOME") or Path.home() / ".crabtalk")


def request(message: wire.ClientMessage) -> Iterator[wire.ServerMessage]:
    """Sends a request on a connection of its own, and yields the replies."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(HOME / "run" / "crabtalk.sock"))
        payload = message.SerializeToString()
        connection.sendall(struct.pack(">I", len(payload)) + payload)
        with connection.makefile("rb") as replies:
            while header := replies.read(4):
                (length,) = struct.unpack(">I", header)
                yield wire.ServerMessage.FromString(replies.read(length))


def main(text: str) -> str | None:
    """Returns what went wrong, if anything did."""
    turn = wire.StreamMsg(agent="crab", content=text, sender="example:me", unattended=True)
    for reply in request(wire.ClientMessage(stream=turn)):
        if reply.HasField("error"):
            return reply.error.message
        if reply.stream.HasField("chunk"):
            print(reply.stream.chunk.content, end="", flush=True)
        if reply.stream.HasField("end"):
            print()
            return reply.stream.end.error or None
    return "the daemon closed the connection"


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:])))
