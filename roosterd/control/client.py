"""What commands say to the daemon: one line of JSON each way, on a Unix socket."""

import json
import socket
from pathlib import Path
from typing import Any

from roosterd.errors import RequestError

SOCKET_NAME = "control.sock"
MAX_REQUEST = 1 << 20


class NoDaemon(RequestError):
    pass


def encode(command: str, fields: dict[str, Any]) -> bytes:
    # Arguments that are not UTF-8 reach Python as lone surrogates, which JSON cannot carry.
    text = json.dumps({"command": command, **fields}, ensure_ascii=False)
    if len(request := text.encode(errors="replace") + b"\n") > MAX_REQUEST:
        raise RequestError(f"the request is over {MAX_REQUEST} bytes; name hosts by range", 2)
    return request


def ask(state_dir: Path, command: str, timeout: float = 60.0, **fields: Any) -> dict[str, Any]:
    path = state_dir / SOCKET_NAME
    request = encode(command, fields)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            connection.connect(str(path))
            connection.sendall(request)
            with connection.makefile("rb") as stream:
                reply: dict[str, Any] = json.loads(stream.readline())
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise NoDaemon(
                f"roosterd is not running on {state_dir}; start it, or pass the --config it uses"
            ) from None
        except (OSError, ValueError) as error:
            raise RequestError(f"no answer from roosterd at {path}: {error}; see its log") from None
    if "error" in reply:
        raise RequestError(reply["error"], reply["status"])
    return reply
