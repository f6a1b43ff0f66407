#!/usr/bin/env bash
# usage: lint.sh check|format [FILE...]   With no file, every file that git does not ignore.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
export PATH=$tools/bin:$PATH

mode=$1 && shift
files=()
for file; do
  [[ -f $file ]] || die "there is no file '$file'"
  files+=("$(realpath --relative-to="$root" -- "$file")")
done
cd "$root"
if (($# == 0)); then
  listed=$(git ls-files --cached --others --exclude-standard)
  mapfile -t files <<<"$listed"
fi

cpp=() python=() typed_python=() shell=()
for file in "${files[@]}"; do
  [[ -f $file ]] || continue
  case $file in
    *.cc | *.h | *.cu | *.cuh) cpp+=("$file") ;;
    *.py) python+=("$file") ;;
    *.sh | dev | .ci/run) shell+=("$file") ;;
  esac
  case $file in
    */test_*.py | */conftest.py) ;;
    scripts/*.py | tests/bench/*.py | tests/reference/*.py) typed_python+=("$file") ;;
  esac
done

failed=()
# over LIST COMMAND...: runs the command on the named list of files, unless that is empty. A failure stops nothing.
over() {
  local -n list=$1
  shift
  ((${#list[@]} == 0)) || "$@" "${list[@]}" || failed+=("$1")
}

clang_tidy() {
  python scripts/clang_tidy.py --build-dir "$build_dir" --cache-dir "$cache_dir/clang-tidy" --jobs "$(compile_jobs)" "$@"
}

if [[ $mode == format ]]; then
  over cpp clang-format -i
  over python ruff check --quiet --select I --fix
  over python ruff format --quiet
else
  over cpp clang-format --dry-run --Werror
  over python ruff check --quiet
  over python ruff format --quiet --check
  over shell shellcheck --external-sources
  # PyTorch and transformers are in another environment, or large and slow to read.
  over typed_python mypy --no-error-summary --ignore-missing-imports --follow-imports=skip
  over cpp clang_tidy
fi
((${#failed[@]} == 0)) || die "$mode failed: ${failed[*]}"
