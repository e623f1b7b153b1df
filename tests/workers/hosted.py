"""What the tests run in workers. It is apart from them, so that a worker need not import pytest."""

import os
import subprocess
import sys

import threadpoolctl


class Simulator:
    """Starts a program outside its worker's process group, as every program is on Windows."""

    def __init__(self, heartbeat):
        command = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
        self.process = subprocess.Popen(command, start_new_session=True)

    def pid(self):
        return self.process.pid

    def crash(self):
        os._exit(3)

    def close(self):
        self.process.kill()


def widest_thread_pool(heartbeat):
    return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
