# The CUDA toolkit, for a host that has no nvcc 13 of its own. `./dev` then installs it into .dev/cuda.
name: baton-cuda
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-cudart-static
  - cuda-cccl
  - libcublas-dev
  - nccl>=2.28 # Only loaded at run time, for --kv-transport nccl.
  # nvcc's package asks for a compiler. These are environment.yml's, which are downloaded already.
  - gcc_impl_linux-64=14
  - sysroot_linux-64=2.28
