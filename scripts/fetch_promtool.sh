#!/usr/bin/env bash
# Prints the path of promtool, which conda-forge lacks, after unpacking it from Debian's or Ubuntu's package into .dev.
# It needs no root, and changes nothing of the system's.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

program=$root/.dev/promtool
if [[ ! -x $program ]]; then
  type -P apt-get >/dev/null || die "there is no apt-get; put promtool, which comes with Prometheus, on PATH"
  scratch=$(mktemp -d "$root/.dev/apt.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  mkdir -p lists/partial
  apt=(apt-get -qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch")
  "${apt[@]}" update >&2
  # Later releases give it a package of its own.
  "${apt[@]}" download promtool >/dev/null 2>&1 || "${apt[@]}" download prometheus >&2
  dpkg-deb --extract ./*.deb unpacked
  mv unpacked/usr/bin/promtool "$program"
fi
echo "$program"
