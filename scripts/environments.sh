# Makes the conda environments and fetches the source packages under .dev/. Needs common.sh.
# shellcheck shell=bash disable=SC2154

find_package_manager() {
  local name
  for name in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" "${HOME:-}/.local/bin/micromamba"; do
    type -P "$name" && return
  done
  die "micromamba, mamba or conda is needed; micromamba is one file and needs no root:" \
    "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
}

# ensure_environment NAME FILE: makes .dev/NAME from FILE, unless it is up to date.
ensure_environment() {
  local prefix=$root/.dev/$1 file=$root/$2 manager wanted
  # An environment has its own path built in, so a checkout that has moved needs a new one.
  wanted=$({ echo "$prefix" && grep -v '^ *#' "$file"; } | sha256sum)
  [[ ! -f $prefix/.made-from || $(<"$prefix/.made-from") != "$wanted" ]] || return 0

  [[ $(uname -sm) == "Linux x86_64" ]] || die "$2 is for Linux on x86_64, but this is $(uname -sm)"
  [[ $root != *[[:space:]]* ]] || die "conda's compilers fail under a path with a space; move '$root'"
  manager=$(find_package_manager)
  say "installing $2 into .dev/$1 with ${manager##*/}"
  rm -rf "$prefix" && mkdir -p "$root/.dev"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$manager" env create --quiet --prefix "$prefix" --file "$file" >&2 ||
    die "${manager##*/} could not install $2; see its message above"
  echo "$wanted" >"$prefix/.made-from"
}

# Unpacks each package of cmake/source_packages.txt into .dev/sources/NAME, unless they are up to date.
ensure_sources() {
  local folder=$root/.dev/sources file=$root/cmake/source_packages.txt wanted archive
  wanted=$(grep -v '^ *#' "$file" | sha256sum)
  [[ ! -f $folder/.made-from || $(<"$folder/.made-from") != "$wanted" ]] || return 0

  say "fetching cmake/source_packages.txt into .dev/sources"
  rm -rf "$folder" && mkdir -p "$folder"
  "$env/bin/python" -m pip download --quiet --no-deps --require-hashes --requirement "$file" --dest "$folder" >&2 ||
    die "pip could not fetch cmake/source_packages.txt; see its message above"
  for archive in "$folder"/*.tar.gz; do
    mkdir "${archive%-*}" && tar -xzf "$archive" --strip-components=1 -C "${archive%-*}" && rm "$archive"
  done
  echo "$wanted" >"$folder/.made-from"
}
