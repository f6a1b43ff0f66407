# What recording the reference cases needs. `./dev record` installs it into .dev/reference.
name: baton-reference
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pytorch-cpu
  - transformers=5.17
  - pip
  - pip:
      - peft==0.22.0  # conda-forge's is older than this transformers.
