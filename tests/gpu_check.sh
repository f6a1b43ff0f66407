#!/usr/bin/env bash
# Runs the tests that need a GPU, side by side, and prints a line for each group.
#
# usage: tests/gpu_check.sh BUILD LOGS [GROUP...]
#   BUILD  a build folder, or a bundle made with --with-tests
#   LOGS   the folder for each group's output
set -euo pipefail
[[ $# -ge 2 ]] || { sed -n '4,6s/^# //p' "$0" >&2 && exit 2; }
[[ -e /dev/nvidiactl ]] || { echo "gpu_check.sh: there is no GPU" >&2 && exit 1; }
BATON_BUILD_DIR=$(realpath "$1") logs=$(realpath -m "$2")
export BATON_BUILD_DIR
shift 2
cd "$(dirname "${BASH_SOURCE[0]}")/.."
mkdir -p "$logs"

# run_group NAME
run_group() {
  local limit=(timeout "${BATON_GPU_CHECK_SECONDS:-600}") bin=$BATON_BUILD_DIR/tests/bin
  local pytest=("${limit[@]}" python3 -m pytest -q -p no:cacheprovider --basetemp="$logs/$1" -k cuda)
  case $1 in
    kernels) "${limit[@]}" "$bin/cuda_kernels_test" ;;
    memcheck) "${limit[@]}" compute-sanitizer --error-exitcode=1 "$bin/cuda_kernels_test" ;;
    backend | model) "${limit[@]}" "$bin/$1_test" --gtest_filter='*cuda*' ;;
    chaos) "${pytest[@]}" -s tests/e2e/test_chaos.py --chaos-requests 64 --chaos-faults 4 ;;
    *) "${pytest[@]}" "tests/e2e/test_$1.py" ;;
  esac
}

groups=("$@")
(($#)) || groups=(kernels memcheck backend model same_answer fp8 chaos kv_paths handoff_faults host_offload structured lora metrics speculation
  drafting_models architectures sparse_attention ranks)
pids=()
for group in "${groups[@]}"; do
  run_group "$group" >"$logs/$group.log" 2>&1 </dev/null &
  pids+=($!)
done

status=0
for index in "${!groups[@]}"; do
  verdict=passed
  wait "${pids[index]}" || verdict=FAILED status=1
  printf '%-15s %s: %s\n' "${groups[index]}" "$verdict" "$(tail -n 1 "$logs/${groups[index]}.log")"
done
exit "$status"
