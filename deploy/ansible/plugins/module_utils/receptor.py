"""Talks to a Receptor node over its control socket."""

import json
import socket
import struct

NOT_RUNNING = (FileNotFoundError, ConnectionRefusedError)


def ask(path: str, command: str) -> dict:
    with socket.socket(socket.AF_UNIX) as conn:
        conn.settimeout(30)
        conn.connect(path)
        with conn.makefile("r", encoding="utf-8") as replies:
            replies.readline()  # The greeting.
            conn.sendall(command.encode() + b"\n")
            reply = replies.readline()
    if not reply.startswith("{"):
        raise ValueError(f"it answered {command!r} with {reply[:200]!r}")
    return json.loads(reply)


def process_id(path: str) -> int:
    credentials = struct.Struct("3i")
    with socket.socket(socket.AF_UNIX) as conn:
        conn.settimeout(30)
        conn.connect(path)
        return credentials.unpack(conn.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))[0]
