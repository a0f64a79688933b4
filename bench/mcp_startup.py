"""Measures how long `dreamd mcp` takes to start and list its tools."""

import json
import os
import statistics
import subprocess
import sys
import time

RUN_COUNT = 5
CLIENT = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
MESSAGES = [
    {"id": 1, "method": "initialize", "params": CLIENT},
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/list"},
]


def measure_startup():
    """Return the seconds until the tools are listed, and the CPU seconds of the whole process."""
    start_time, start_usage = time.monotonic(), os.times()
    command = [sys.executable, "-m", "dreamd", "mcp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        for message in MESSAGES:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            if "id" in message:
                result = json.loads(server.stdout.readline())["result"]
        elapsed_seconds = time.monotonic() - start_time
    assert result["tools"]
    usage = os.times()
    cpu_seconds = usage.children_user + usage.children_system - start_usage.children_user - start_usage.children_system
    return elapsed_seconds, cpu_seconds


def main():
    results = [measure_startup() for _ in range(RUN_COUNT)]
    elapsed_seconds, cpu_seconds = map(statistics.median, zip(*results, strict=True))
    print(f"Median of {RUN_COUNT}: {elapsed_seconds:.2f} s elapsed, {cpu_seconds:.2f} s of CPU")


if __name__ == "__main__":
    main()
