# Paths and helpers that every script shares.
# shellcheck shell=bash disable=SC2034

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
env=$root/.dev/env
tools=$root/.dev/tools
sanitizer=${BATON_SANITIZE:-off}
build_dir=$root/build
[[ $sanitizer == off ]] || build_dir+=-$sanitizer
build_dir=$(realpath -m -- "${BATON_BUILD_DIR:-$build_dir}")
# Outside the checkout, so that every checkout shares it.
cache_dir=${XDG_CACHE_HOME:-${HOME:-$root/.dev}/.cache}/baton

say() { echo "dev: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Prints a variable of the build folder's CMake cache, or nothing.
cache_value() {
  [[ ! -f $build_dir/CMakeCache.txt ]] || sed -n "s/^$1:[A-Z]*=//p" "$build_dir/CMakeCache.txt"
}

# Cores, within a container's quota.
usable_cores() {
  local cores quota period
  cores=$(OMP_NUM_THREADS='' nproc)
  if [[ -r /sys/fs/cgroup/cpu.max ]] && read -r quota period </sys/fs/cgroup/cpu.max && [[ $quota != max ]]; then
    quota=$(((quota + period - 1) / period))
    cores=$((quota < cores ? quota : cores))
  fi
  echo "$cores"
}

# How many compilers may run at once: one a core, and one for each 1.5 GiB of memory.
compile_jobs() {
  if [[ -n ${BATON_JOBS:-} ]]; then
    [[ $BATON_JOBS =~ ^[1-9][0-9]*$ ]] || die "BATON_JOBS is '$BATON_JOBS' but must be a positive number"
    echo "$BATON_JOBS"
    return
  fi
  local cores bytes file limit jobs
  cores=$(usable_cores)
  bytes=$(($(sed -n 's/^MemAvailable: *\([0-9]*\) kB/\1/p' /proc/meminfo) * 1024))
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    if [[ -r $file ]] && read -r limit <"$file" && [[ $limit != max ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  jobs=$((bytes / (1536 << 20)))
  echo $((jobs < 1 ? 1 : jobs < cores ? jobs : cores))
}
