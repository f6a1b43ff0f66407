"""Runs clang-tidy, in parallel, on the sources that are or include one of the given files.

A source that passes is remembered by a hash of everything that its result depends on, with the checkout's path
left out, so it is checked again only when it changes.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The environment files stand for the versions of clang-tidy and of every outside header.
SETTINGS = [ROOT / "environment.yml", ROOT / "tests/environment.yml"]


@dataclass(frozen=True)
class Source:
    path: Path
    flags: list[str]
    inputs: set[Path]  # Itself, and the repository's files that it includes, directly or not.


@functools.cache
def included_by(path: Path) -> list[Path]:
    names = re.findall(r'^\s*#\s*include\s+"([^"]+)"', path.read_text(), re.MULTILINE)
    if any(name.endswith(".pb.h") for name in names):
        names += map(str, ROOT.glob("proto/**/*.proto"))
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def inputs_of(source: Path) -> set[Path]:
    inputs, unread = {source}, [source]
    while unread:
        new = set(included_by(unread.pop())) - inputs
        inputs |= new
        unread += new
    return inputs


@functools.cache
def toolchain_flags(compiler: str) -> list[str]:
    """Points clang at GCC's own C and C++ libraries."""

    def ask(option: str) -> str:
        return subprocess.check_output([compiler, option], text=True).strip()

    installation = Path(ask("-print-libgcc-file-name")).parent
    return [
        f"--target={ask('-dumpmachine')}",
        f"--sysroot={ask('-print-sysroot')}",
        f"--gcc-install-dir={installation}",
    ]


def clang_flags(command: str) -> list[str]:
    """GCC's command line without its input, output and precompiled header, which clang cannot read."""
    compiler, *words = shlex.split(command)
    flags = list(toolchain_flags(compiler))
    remaining = iter(words)
    for word in remaining:
        if word in ("-o", "-c", "-include"):
            next(remaining)
        elif word not in ("-Winvalid-pch", "-Werror"):
            flags.append(word)
    return flags


def read_sources(build_dir: Path) -> list[Source]:
    sources = {}
    for entry in json.loads((build_dir / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        if path.suffix == ".cc" and not path.is_relative_to(build_dir) and path.exists():
            sources[path] = Source(path, clang_flags(entry["command"]), inputs_of(path))
    return list(sources.values())


def fingerprint(source: Source, build_dir: Path) -> str:
    configurations = [folder / ".clang-tidy" for folder in source.path.parents if folder.is_relative_to(ROOT)]
    command = shlex.join([str(source.path), *source.flags])
    digest = hashlib.sha256(command.replace(str(build_dir), "").replace(str(ROOT), "").encode())
    for path in [*SETTINGS, *filter(Path.exists, configurations), *sorted(source.inputs)]:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def check(source: Source, build_dir: Path, cache_dir: Path) -> bool:
    passed_before = cache_dir / fingerprint(source, build_dir)
    if passed_before.exists():
        return True
    command = ["clang-tidy", "--quiet", str(source.path), "--", *source.flags]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(f"clang-tidy: {source.path.relative_to(ROOT)}\n{result.stdout}", flush=True)
        return False
    passed_before.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--cache-dir", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    wanted = {path.resolve() for path in arguments.files}
    sources = [source for source in read_sources(arguments.build_dir) if source.inputs & wanted]
    arguments.cache_dir.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda source: check(source, arguments.build_dir, arguments.cache_dir), sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
