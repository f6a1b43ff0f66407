#!/usr/bin/env python3
"""Measures how many chunks `baton bench serve` reads for each second of its CPU time.

    tests/bench/generator.py build/bin

The server here only writes chunks that it made beforehand, as long as Baton's, to each stream in turn. A generator that
falls behind finds several chunks in each read, so the rows differ in how many go in one write.
"""

import argparse
import contextlib
import json
import resource
import socket
import threading
from pathlib import Path

from dummy_cluster import run_script
from under_load import bench

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
MODELS = b'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{"data": [{"id": "canned"}]}'


def frame(event: str) -> bytes:
    data = f"data: {event}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


def chunk(count: int) -> bytes:
    usage = {"prompt_tokens": 16, "completion_tokens": count, "total_tokens": 16 + count}
    event = {
        "id": "cmpl-" + "0" * 32,
        "object": "text_completion",
        "created": 1_800_000_000,
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "choices": [{"index": 0, "text": " word", "logprobs": None, "finish_reason": None}],
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": 0}},
    }
    return frame(json.dumps(event, separators=(",", ":")))


def accept(listener: socket.socket) -> socket.socket:
    """The next connection, once its request has come."""
    connection = listener.accept()[0]
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    request = b""
    while not request.endswith(b"\r\n\r\n" if request.startswith(b"GET") else b"}"):
        if not (piece := connection.recv(4096)):
            raise ConnectionError
        request += piece
    return connection


def answer(listener: socket.socket, streams: int, writes: list[bytes]) -> None:
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(accept(listener)) for _ in range(streams)]
        for data in writes:
            for connection in connections:
                connection.sendall(data)


def serve(listener: socket.socket, streams: int, tokens: int, chunks_per_write: int) -> None:
    """Answers the list of models, the probe and then the run."""
    chunks, end = [chunk(count + 1) for count in range(tokens)], frame("[DONE]") + b"0\r\n\r\n"
    writes = [b"".join(chunks[at : at + chunks_per_write]) for at in range(0, tokens, chunks_per_write)]
    answer(listener, 1, [MODELS])
    answer(listener, 1, [HEAD + chunks[0] + end])
    answer(listener, streams, [HEAD, *writes, end])


def measure(bin_dir: Path, streams: int, tokens: int, chunks_per_write: int) -> float:
    with socket.create_server(("127.0.0.1", 0), backlog=streams) as listener:
        threading.Thread(target=serve, args=(listener, streams, tokens, chunks_per_write), daemon=True).start()
        flags = [f"--num-prompts={streams}", "--input-len=16", f"--output-len={tokens}", "--request-timeout-sec=120"]
        point = bench(bin_dir, f"127.0.0.1:{listener.getsockname()[1]}", flags)
    return float(point["total_chunks"] / point["generator"]["cpu_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of baton")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=512, help="in each stream")
    options = parser.parse_args()
    most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))

    print("| Chunks in a write | Chunks/s per generator core |\n| ---: | ---: |")
    for chunks_per_write in (1, 2, 8):
        rate = measure(options.bin_dir, options.streams, options.tokens, chunks_per_write)
        print(f"| {chunks_per_write} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    run_script(main)
