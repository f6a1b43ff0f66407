# The outside clients and references that judge Baton, and the linters. `./dev` installs them into .dev/tools.
name: baton-tools
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytest=9
  - pytest-timeout
  - openai=2
  - anthropic=1
  - grpcio
  - grpcio-tools
  - grpcurl=1.9
  - prometheus
  - prometheus_client
  - tokenizers=0.23
  - transformers=5.17
  - jinja2=3.1
  - numpy
  - safetensors
  - jsonschema
  - pyyaml
  - cryptography
  - opentelemetry-proto
  - kubernetes-helm=4
  - kubernetes-server=1.34
  - etcd
  - clang-tools=22
  - clang-22  # For the compiler headers that clang-tidy needs.
  - clang-format=22
  - ruff=0.16
  - mypy=2
  - shellcheck=0.11
  - pip
