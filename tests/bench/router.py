#!/usr/bin/env python3
"""Measures how many tokens a router streams for each second of its CPU time.

    tests/bench/router.py build/bin FOLDER

FOLDER is a model's, and only its tokenizer and chat template are used. The model is tiny and its weights are random.
The router's time includes taking the connections and the requests.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from dummy_cluster import SMALLEST_CONFIG, BenchmarkError, run_script
from under_load import Program, Router, bench, serve

CONFIG = SMALLEST_CONFIG | {"max_position_embeddings": 8192}
PROMPT_TOKENS = 16
# Room for a chat template, and for the unused end of a block.
SPARE_TOKENS = 256
BACKENDS = ["openai", "openai-chat", "grpc"]


def write_model(source: Path, folder: Path) -> None:
    vocabulary = json.loads((source / "config.json").read_text())["vocab_size"]
    (folder / "config.json").write_text(json.dumps(CONFIG | {"vocab_size": vocabulary}))
    if not (source / "tokenizer.json").exists():
        raise BenchmarkError(f"{source} has no tokenizer.json")
    for file in [*source.glob("tokenizer*.json"), *source.glob("chat_template.*")]:
        shutil.copy(file, folder)


def measure(options: argparse.Namespace, router: Router, backend: str) -> str:
    flags = [f"--backend={backend}", f"--num-prompts={options.streams}", f"--input-len={PROMPT_TOKENS}"]
    flags += [f"--output-len={options.tokens}", "--temperature=0"]
    before = router.cpu_seconds()
    point = bench(options.bin_dir, router.grpc_url if backend == "grpc" else router.url, flags)
    seconds = router.cpu_seconds() - before
    if seconds == 0:
        raise BenchmarkError("the run was too short to time; raise --streams or --tokens")
    tokens, chunks = point["total_output_tokens"], point["total_chunks"]
    figures = [tokens / seconds, point["output_throughput"], chunks / point["generator"]["cpu_seconds"]]
    return f"| {backend} | {tokens / chunks:.2f} | {' | '.join(f'{figure:,.0f}' for figure in figures)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("model", type=Path, metavar="FOLDER")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=256, help="in each stream")
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    options = parser.parse_args()

    flags = ["--load-format=dummy", "--device=cpu", "--threads=1", f"--max-num-seqs={options.streams}"]
    flags += [f"--max-num-batched-tokens={max(8192, options.streams)}"]
    flags += [f"--kv-cache-tokens={options.streams * (options.tokens + SPARE_TOKENS)}"]
    queue = [f"--max-queued-requests={options.streams}"]
    with tempfile.TemporaryDirectory() as folder:
        write_model(options.model, Path(folder))
        with serve(options.bin_dir, Path(folder), [Program("decode", flags)], queue) as router:
            print("| API | Tokens a chunk | Tokens/s per router core | Tokens/s | Chunks/s per generator core |")
            print("| --- | ---: | ---: | ---: | ---: |")
            for backend in options.backends:
                print(measure(options, router, backend), flush=True)


if __name__ == "__main__":
    run_script(main)
