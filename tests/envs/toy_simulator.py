"""A tiny simulator program. It counts its steps, and speaks lines of JSON over loopback.

Arguments: PORT LOG [FAULT]. A fault happens at the third step, and "crash_once" only in the first
process that reaches it.
"""

import json
import socket
import sys
import time
from pathlib import Path


def fail(fault, log):
    marker = Path("crashed")
    if fault == "hang":
        time.sleep(600)
    elif fault == "crash" or (fault == "crash_once" and not marker.exists()):
        marker.touch()
        log.write_text("out of cheese")
        sys.exit(3)


def main(port, log, fault=""):
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        count = seed = 0
        connection.sendall(b"{}\n")
        for line in connection.makefile("rb"):
            request = json.loads(line)
            if request == "quit":
                Path(log).write_text("asked to quit")
                return
            seed = request.get("seed", seed)
            count = 0 if "seed" in request else count + 1
            if count == 3:
                fail(fault, Path(log))
            connection.sendall(json.dumps({"count": count, "seed": seed}).encode() + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
