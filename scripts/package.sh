#!/usr/bin/env bash
# Turns a finished build into a bundle that runs from any folder, on any Linux with glibc 2.28 or later.
#
# usage: package.sh [--with-nvidia-libraries] [--with-tests] [--output FOLDER | --stage FOLDER]
#   --output  where the archive goes (default dist/); its path is printed
#   --stage   write the bundle's content to this new folder, and no archive
set -euo pipefail
shopt -s nullglob
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
export LC_ALL=C PATH=$env/bin:$PATH

readonly max_mebibytes=40
# Linked statically or header-only, so that no library in the bundle points to their licences.
readonly compiled_in_packages=(cli11 libboost-headers libhwy nlohmann_json)

with_nvidia=false with_tests=false output=$root/dist stage=''
while (($#)); do
  case $1 in
    --with-nvidia-libraries) with_nvidia=true ;;
    --with-tests) with_tests=true ;;
    --output) output=${2:?--output needs a folder} && shift ;;
    --stage) stage=${2:?--stage needs a folder} && shift ;;
    *) die "package has no option '$1'; it takes --with-nvidia-libraries, --with-tests and --output FOLDER" ;;
  esac
  shift
done

taken=() # What was taken from the environment, as paths within it.

# A string of slashes as long as $1. In a path it stands for the root folder, and it moves no byte of a binary.
slashes() { echo "${1//?//}"; }

as_pattern() { printf %s "$1" | sed 's/[][\.*^$|]/\\&/g'; }

# copy_binary FROM TO: stripped, and with everything that it needs.
copy_binary() {
  mkdir -p "${2%/*}"
  x86_64-conda-linux-gnu-strip --strip-unneeded -o "$2" "$1"
  # Conda writes its prefix into libraries, as the place for their settings and plug-ins.
  sed -i "s|$(as_pattern "$env")|$(slashes "$env")|g" "$2"
  local name
  for name in $(patchelf --print-needed "$2"); do
    [[ ! -e $env/lib/$name ]] || copy_from_environment "lib/$name"
  done
}

# The bundle has the environment's layout, so the libraries' own $ORIGIN paths hold.
copy_from_environment() {
  [[ ! -e $bundle/$1 ]] || return 0
  taken+=("$1")
  copy_binary "$env/$1" "$bundle/$1"
}

# The programs load these at run time, so none lists them. Unchanged, as NVIDIA's licence asks. The driver's own
# libraries always come from the host.
copy_nvidia_libraries() {
  local cublas nccl
  cublas=$(cache_value CUDA_cublasLt_LIBRARY)
  nccl=$(cache_value BATON_NCCL_LIBRARY)
  cp -L "$cublas" "$bundle/lib/$(patchelf --print-soname "$cublas")"
  if [[ -e $nccl ]]; then
    cp -L "$nccl" "$bundle/lib/libnccl.so.2"
  else
    say "the CUDA toolkit has no NCCL, so --kv-transport nccl will need the host's libnccl.so.2"
  fi
}

# copy_programs FOLDER PATH_TO_LIB
copy_programs() {
  local program copy search="\$ORIGIN/$2"
  if [[ -n $cuda_libraries ]]; then
    [[ $cuda_libraries == "$root"/* ]] || search+=:$cuda_libraries
    search+=:/usr/local/cuda/lib64
  fi
  for program in "$build_dir/$1"/*; do
    [[ -f $program && -x $program ]] || continue
    copy=$bundle/$1/${program##*/}
    copy_binary "$program" "$copy"
    patchelf --set-rpath "$search" "$copy"
    # The names of source files, in log messages.
    sed -i "s|$(as_pattern "$root")/\([[:alnum:]_/.-]*\.[ch]\)|.$(slashes "$root")\1|g" "$copy"
  done
}

# UCX and libibverbs load these at run time, so no program lists them.
copy_plug_ins() {
  local file soname
  for file in "$env"/lib/ucx/libuc[mt]_*.so.0; do copy_from_environment "${file#"$env"/}"; done
  mkdir -p "$bundle/lib/libibverbs"
  for file in "$env"/lib/libibverbs/*.so; do
    if [[ -L $file ]]; then
      # A driver that UCX also links stays one file, or it would be loaded twice.
      soname=$(patchelf --print-soname "$file")
      copy_from_environment "lib/$soname"
      ln -s "../$soname" "$bundle/${file#"$env"/}"
    else
      copy_from_environment "${file#"$env"/}"
    fi
  done
  for file in "$bundle"/lib/libibverbs.so.*; do patchelf --set-rpath "\$ORIGIN:\$ORIGIN/libibverbs" "$file"; done
  install -D -m 644 "$env/etc/ucx/ucx.conf" "$bundle/etc/ucx/ucx.conf"
}

json_field() { sed -n "s/^ *\"$1\": \"\(.*\)\",\?\$/\1/p" "$2" | head -n 1; }

copy_licences() {
  local folder=$bundle/share/licenses records record name texts
  install -D -m 644 "$root/LICENSE" "$folder/baton/LICENSE"
  mapfile -t records < <(
    printf '"%s"\n' "${taken[@]}" | grep -rlF --file=/dev/stdin "$env/conda-meta"
    for name in "${compiled_in_packages[@]}"; do printf '%s\n' "$env/conda-meta/$name"-[0-9]*.json; done
  )
  for record in "${records[@]}"; do
    name=$(json_field name "$record")
    echo "$name $(json_field version "$record"): $(json_field license "$record")" >>"$folder/THIRD_PARTY"
    texts=$(json_field extracted_package_dir "$record")/info/licenses
    [[ ! -d $texts ]] || cp -RLT "$texts" "$folder/$name"
  done
  install -D -m 644 -t "$folder/xgrammar" "$root"/.dev/sources/xgrammar/{LICENSE,NOTICE}
  sed '/\*\//q' "$root/.dev/sources/xgrammar/3rdparty/picojson/picojson.h" >"$folder/xgrammar/picojson"
  echo "xgrammar, with picojson and dlpack: Apache-2.0 AND BSD-2-Clause" >>"$folder/THIRD_PARTY"
  sort -u -o "$folder/THIRD_PARTY" "$folder/THIRD_PARTY"
  [[ -d $folder/ucx ]] || say "conda's package cache was cleaned, so the bundle names its licences without their texts"
  if $with_nvidia && [[ -n $cuda_libraries ]]; then
    echo "cuBLASLt: the CUDA Toolkit End User License Agreement" >>"$folder/THIRD_PARTY"
    [[ ! -e $bundle/lib/libnccl.so.2 ]] || echo "NCCL: BSD-3-Clause, copyright NVIDIA Corporation" >>"$folder/THIRD_PARTY"
  fi
}

fill_bundle() {
  local schema
  mkdir "$bundle" "$bundle/lib"
  copy_programs bin ../lib
  if $with_tests; then copy_programs tests/bin ../../lib; fi
  copy_plug_ins
  if $with_nvidia && [[ -n $cuda_libraries ]]; then copy_nvidia_libraries; fi
  copy_licences
  cp -R "$root/deploy/helm" "$bundle/share/"
  for schema in "$root"/proto/baton/v1/*.proto; do
    install -D -m 644 "$schema" "$bundle/share/${schema#"$root"/}"
  done
}

write_archive() {
  local name=${bundle##*/} bytes is_limited=false compressor=gzip
  # A sanitizer's checks make the programs several times larger, and such a bundle is not for release.
  if ! $with_nvidia && ! $with_tests && [[ ! $(cache_value BATON_SANITIZE) =~ address|thread ]]; then
    # libdeflate's archive is 5% smaller than gzip's, but it holds all of its input in memory.
    is_limited=true compressor='libdeflate-gzip -10'
  fi
  tar -C "$scratch" --sort=name --owner=0 --group=0 --numeric-owner --use-compress-program="$compressor" \
    -cf "$scratch/$name.tar.gz" "$name"
  bytes=$(stat -c %s "$scratch/$name.tar.gz")
  if $is_limited && ((bytes >= max_mebibytes << 20)); then
    die "the bundle has $bytes bytes but must stay under $max_mebibytes MiB; its largest files, in KiB:" \
      "$(cd "$bundle" && du -k bin/* lib/* | sort -rn | sed -n 1,5p | xargs)"
  fi
  mkdir -p "$output"
  mv "$scratch/$name.tar.gz" "$output/"
  echo "$output/$name.tar.gz"
}

[[ -d $build_dir/bin ]] || die "$build_dir has no programs; run ./dev package, which builds them"
cuda_libraries=''
if [[ $(cache_value BATON_CUDA) == ON ]]; then
  cuda_libraries=$(dirname "$(realpath "$(cache_value CUDA_cublasLt_LIBRARY)")")
fi

if [[ -n $stage ]]; then
  bundle=$stage
  fill_bundle
else
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  bundle=$scratch/baton-$(cache_value CMAKE_PROJECT_VERSION)-linux-$(uname -m)
  if $with_tests; then bundle+=-tests; fi
  fill_bundle
  write_archive
fi
