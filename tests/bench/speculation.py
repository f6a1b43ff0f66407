#!/usr/bin/env python3
"""Measures what speculation gains and costs, as ratios to plain decoding in the same run.

    tests/bench/speculation.py build/bin edit|prose|unpredictable|crowd|verify [--worker-flags '--device cuda']

edit           One stream of text-editing tasks, with the real model.
prose          One stream of questions whose answers repeat nothing.
unpredictable  One stream of random prompts, sampled so hot that guesses are wrong.
crowd          256 streams of random prompts, decoded greedily.
verify         A step that checks 4 drafts, at 1 and 8 streams. Synthetic: the weights are made up and no draft stands.
               Steps overlap as with a drafting model, or wait for the tokens before as a lookup may.

The servers take turns, and each figure is the median of the rounds' ratios. The control is a second plain
server, and shows the noise. Each --config is measured in place of ngram and suffix.
"""

import argparse
import contextlib
import json
import random
import shlex
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dummy_cluster import LOOPBACK, TIMEOUT_SECONDS, BenchmarkError, run_script
from serving import SHAPES
from under_load import Program, Router, bench, serve

METHODS: dict[str, Any] = {
    "ngram": {"method": "ngram", "num_speculative_tokens": 8, "prompt_lookup_min": 2, "prompt_lookup_max": 8},
    # With no memory, since a later round would be guessed from the one before.
    "suffix": {"method": "suffix", "suffix_decoding_max_cached_requests": 0},
}
DRAFTS = {"method": "synthetic", "num_speculative_tokens": 4, "acceptance_rate": 0}
SYNTHETIC = {"overlapped": DRAFTS, "waiting": DRAFTS | {"overlap": False}}

EDITS = [
    "Correct the spelling in this text, and write it out again:\n\nA relay team is only as fast as its hand-offs. The "
    "incomming runner calls out, the outgoing runner starts to acelerate without looking back, and for a few strides "
    "both hold the baton. If the pass comes late, the team looses about two metres. Coaches therefor measure every "
    "exchange, and drill the slowest one first.",
    "Rename the variable total to distance in this code:\n\n```python\ndef route_length(legs):\n    total = 0.0\n"
    "    for start, end in legs:\n        if end < start:\n            raise ValueError('a leg runs backwards')\n"
    "        total += end - start\n    print(f'{len(legs)} legs, {total} metres')\n    return total\n```",
    'Change the port to 9000 in this file, and print the whole file:\n\n{\n  "name": "timing-service",\n  "host": '
    '"127.0.0.1",\n  "port": 8080,\n  "lanes": [1, 2, 3, 4, 5, 6],\n  "log": {"level": "info", "format": "json"},\n'
    '  "retries": 3\n}',
    "Rewrite this note with Thursday in place of Tuesday:\n\nDear team, practice on Tuesday starts at five, on the "
    "outdoor track. Please bring your spikes and a warm jacket, since we will work on exchanges and there will be some "
    "standing about. If it rains on Tuesday, we will meet in the hall instead. Best wishes, the coach.",
]
QUESTIONS = [
    "Why is the sea salty, and does it get saltier?",
    "I have a job interview tomorrow. How should I prepare?",
    "Write a short story about a lighthouse keeper.",
    "Explain how a refrigerator keeps food cold.",
]


def chat(router: Router, tasks: list[str]) -> tuple[float, list[str]]:
    """Tokens a second after each first one, and the answers."""
    seconds, tokens, answers = 0.0, 0, []
    for task in tasks:
        body = {"messages": [{"role": "user", "content": task}], "temperature": 0, "max_tokens": 128, "stream": True}
        body |= {"stream_options": {"include_usage": True}}
        request = urllib.request.Request(f"{router.url}/v1/chat/completions", json.dumps(body).encode())
        with LOOPBACK.open(request, timeout=TIMEOUT_SECONDS) as reply:
            events = [(time.monotonic(), json.loads(line[6:])) for line in reply if line.startswith(b"data: {")]
        texts = [(at, event["choices"][0]["delta"].get("content")) for at, event in events if event["choices"]]
        seconds += events[-1][0] - next(at for at, text in texts if text)
        tokens += events[-1][1]["usage"]["completion_tokens"] - 1
        answers.append("".join(text or "" for _, text in texts))
    return tokens / seconds, answers


def accepted(router: Router) -> str:
    with LOOPBACK.open(f"{router.url}/metrics", timeout=TIMEOUT_SECONDS) as reply:
        lines = reply.read().decode().splitlines()
    names = ("vllm:spec_decode_num_accepted_tokens_total", "vllm:spec_decode_num_draft_tokens_total")
    right, guessed = (next(float(line.split()[-1]) for line in lines if line.startswith(name)) for name in names)
    return f"{right:.0f} of {guessed:.0f} drafts accepted"


def compare(title: str, routers: dict[str, Router], rounds: int, speed: Callable[[Router, int], float]) -> None:
    speeds: dict[str, list[float]] = {name: [] for name in routers}
    for number in range(rounds):
        for name in random.Random(number).sample(list(routers), len(routers)):
            speeds[name].append(speed(routers[name], number))
    print(title)
    for name, router in routers.items():
        ratios = [own / plain for own, plain in zip(speeds[name], speeds["plain"], strict=True)]
        print(f"  {name:10} {statistics.median(speeds[name]):8.1f} tokens/s, {statistics.median(ratios):.3f} x", end="")
        print(f" (rounds {min(ratios):.2f} to {max(ratios):.2f}); {accepted(router)}", flush=True)


def run(options: argparse.Namespace, routers: dict[str, Router]) -> None:
    # The gaps of `verify` are its steps. Its time for each token would also count the other streams' prompts.
    figure = "median_itl_ms" if options.case == "verify" else "median_tpot_ms"

    def load(streams: int, prompt: int, output: int, temperature: float) -> Callable[[Router, int], float]:
        flags = [f"--num-prompts={streams}", f"--input-len={prompt}", f"--output-len={options.steps or output}"]
        flags += [f"--temperature={temperature}"]

        def speed(router: Router, seed: int) -> float:
            result = bench(options.bin_dir, router.url, [*flags, f"--seed={seed}"])
            return float(result["output_throughput"] if options.whole else 1000 * streams / result[figure])

        return speed

    if options.case in ("edit", "prose"):
        tasks = EDITS if options.case == "edit" else QUESTIONS
        expected = chat(routers["plain"], tasks)[1]

        def checked(router: Router, _round: int) -> float:
            speed, answers = chat(router, tasks)
            if answers != expected:
                raise BenchmarkError("an answer differs from plain decoding's")
            return speed

        compare(f"{options.case}, one stream", routers, options.rounds, checked)
    elif options.case == "unpredictable":
        compare("random prompts at temperature 2, one stream", routers, options.rounds, load(1, 64, 32, 2))
    elif options.case == "crowd":
        for streams in options.streams or [256]:
            compare(f"random prompts, {streams} streams", routers, options.rounds, load(streams, 4, 12, 0))
    else:
        for streams in options.streams or [1, 8]:
            title = f"synthetic: {streams} x {options.context} tokens; a step costs 1 / the ratio"
            compare(title, routers, options.rounds, load(streams, options.context, 512, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bin_dir", type=Path, help="the folder of Baton's programs")
    parser.add_argument("case", choices=["edit", "prose", "unpredictable", "crowd", "verify"])
    parser.add_argument("--model", type=Path, default=Path("HuggingFaceTB/SmolLM2-135M-Instruct"))
    parser.add_argument("--config", type=json.loads, action="append", default=[], help="a --speculative-config")
    parser.add_argument("--shape", choices=SHAPES, default="8b", help="for verify")
    parser.add_argument("--context", type=int, default=4096, help="for verify")
    parser.add_argument("--steps", type=int, help="the tokens of each random prompt's answer")
    parser.add_argument("--streams", type=int, nargs="+", help="for crowd and verify")
    parser.add_argument("--whole", action="store_true", help="all tokens over all the time, not the median stream's")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--worker-flags", type=shlex.split, default=[])
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        model, methods, flags = options.model, METHODS, ["--kv-cache-tokens=40k", *options.worker_flags]
        if options.config:
            methods = {f"config {number}": config for number, config in enumerate(options.config, 1)}
        if options.case == "verify":
            model, methods = Path(stack.enter_context(tempfile.TemporaryDirectory())), SYNTHETIC
            (model / "config.json").write_text(json.dumps(SHAPES[options.shape].config()))
            flags.append("--load-format=dummy")
        routers = {}
        control = {} if options.case == "verify" else {"control": None}  # A fourth 8B model would not fit an H100.
        for name, config in {"plain": None, **control, **methods}.items():
            own = [f"--speculative-config={json.dumps(config)}"] if config else []
            routers[name] = stack.enter_context(serve(options.bin_dir, model, [Program("decode", [*flags, *own])]))
        run(options, routers)


if __name__ == "__main__":
    run_script(main)
