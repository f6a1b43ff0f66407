# Configures and builds. Needs common.sh and environments.sh.
# shellcheck shell=bash disable=SC2154

# on_or_off NAME DEFAULT: an environment variable's value as CMake spells it.
on_or_off() {
  local value=${!1:-$2}
  case ${value,,} in
    1 | on | yes | true) echo ON ;;
    0 | off | no | false) echo OFF ;;
    *) die "$1 is '$value' but must be 0 or 1" ;;
  esac
}

# A build folder keeps what it was last asked for. A new one has CUDA if the driver, of CUDA 13 or later, sees a GPU.
cuda_by_default() {
  local last driver
  last=$(cache_value BATON_CUDA)
  if [[ -n $last ]]; then
    echo "$last"
  elif ! driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || [[ $driver != [0-9]* ]]; then
    echo OFF
  elif ((${driver%%.*} < 580)); then
    say "NVIDIA driver ${driver%%.*} is older than the 580 that CUDA 13 needs; building for the CPU only"
    echo OFF
  else
    echo ON
  fi
}

find_host_nvcc() {
  local name nvcc
  for name in "${CUDACXX:-}" "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" nvcc /usr/local/cuda/bin/nvcc; do
    if nvcc=$(type -P "$name") && [[ $("$nvcc" --version) == *"release 13."* ]]; then
      echo "$nvcc"
      return
    fi
  done
  return 1
}

# Runs a command with the environment's tools, and without the flags of whichever one the user has activated.
with_toolchain() {
  # ccache: the sloppiness is what precompiled headers need. The base folder and the compiler check let checkouts
  # share results. Depend mode saves a miss from running the preprocessor twice.
  command env -u CFLAGS -u CXXFLAGS -u CPPFLAGS -u LDFLAGS -u CUDAFLAGS -u NVCC_PREPEND_FLAGS -u CMAKE_PREFIX_PATH \
    -u PKG_CONFIG_PATH PATH="$env/bin:$PATH" CONDA_PREFIX="$env" \
    CCACHE_DIR="${CCACHE_DIR:-$cache_dir/ccache}" CCACHE_BASEDIR="$root" CCACHE_DEPEND=1 \
    CCACHE_COMPILERCHECK='%compiler% --version' \
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "$@"
}

# On loading, before any code of ours can object, UCX spends 0.4 s patching mmap for a cache that Baton turns off.
disable_ucx_memory_hooks() {
  local file=$env/etc/ucx/ucx.conf setting=UCX_MEM_MMAP_HOOK_MODE=none
  # In place of the file and not into it, since it is a hard link into conda's cache.
  grep -qx $setting "$file" || sed -i "1i $setting" "$file"
}

configure() {
  ensure_environment env environment.yml
  ensure_sources
  disable_ucx_memory_hooks
  local cuda werror nvcc preset=cpu compiler=$env/bin/x86_64-conda-linux-gnu
  [[ $sanitizer == off ]] || : "${BATON_CUDA:=0}"
  cuda=$(on_or_off BATON_CUDA "${BATON_CUDA:-$(cuda_by_default)}")
  werror=$(on_or_off BATON_WERROR "$(cache_value BATON_WERROR | grep . || echo OFF)")
  local options=(-DBATON_WERROR="$werror" -DCMAKE_C_COMPILER="$compiler-gcc" -DCMAKE_CXX_COMPILER="$compiler-g++"
    -DCMAKE_LINKER_TYPE=MOLD -DCMAKE_CXX_COMPILER_LAUNCHER="$env/bin/ccache")
  [[ $sanitizer == off ]] || options+=(-DBATON_SANITIZE="$sanitizer")
  if [[ $cuda == ON ]]; then
    preset=cuda
    if ! nvcc=$(find_host_nvcc); then
      ensure_environment cuda environment-cuda.yml
      nvcc=$root/.dev/cuda/bin/nvcc
      options+=(-DCUDAToolkit_ROOT="$root/.dev/cuda/targets/x86_64-linux")
    fi
    options+=(-DCMAKE_CUDA_COMPILER="$nvcc" -DCMAKE_CUDA_COMPILER_LAUNCHER="$env/bin/ccache")
  fi

  local stamp=$build_dir/.configured-with wanted
  wanted="$preset ${options[*]} $(<"$env/.made-from") $(<"$root/.dev/sources/.made-from")"
  [[ ! -f $stamp || ! -f $build_dir/build.ninja || $(<"$stamp") != "$wanted" ]] || return 0
  say "configuring $build_dir (CUDA $cuda)"
  # Afresh, because CMake's cache would keep the libraries and compilers of the previous choice.
  with_toolchain cmake -S "$root" -B "$build_dir" --preset "$preset" --fresh --log-level=WARNING "${options[@]}" >&2
  echo "$wanted" >"$stamp"
}

# build TARGET...
build() {
  configure
  local jobs
  jobs=$(compile_jobs)
  with_toolchain ninja -C "$build_dir" -j "$jobs" "$@" >&2
}

# Brings the compile database and the generated headers up to date.
generate_sources() {
  local headers
  build build.ninja
  mapfile -t headers < <(with_toolchain ninja -C "$build_dir" -t targets all | sed -n 's/^\([^/].*\.pb\.h\):.*/\1/p')
  build build.ninja "${headers[@]}"
}
