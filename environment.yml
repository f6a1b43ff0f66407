# The compiler and libraries that Baton is built with. `./dev` installs them into .dev/env.
name: baton
channels: [conda-forge, nodefaults]
dependencies:
  - gcc_linux-64=14
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake=4
  - ninja=1.13
  - ccache=4
  - mold=2.40
  - pkg-config=0.29
  - patchelf=0.19
  - libdeflate=1
  - python=3.11  # For pip, which fetches cmake/source_packages.txt.
  - pip
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - ucx=1.22
  - libhwy=1.4
  - prometheus-cpp=1.3
  - libboost-headers=1.91
  - libcurl=8.20  # Later builds link ICU, whose data would be a third of the bundle.
  - nlohmann_json=3.12
  - pcre2=10.47
  - libutf8proc=2.11
  - openssl=3
  - cli11=2.7
  - gtest=1.17
  - gmock=1.17
