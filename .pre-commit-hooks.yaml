- id: cudalock-verify
  name: cudalock verify
  description: Check, with no network, that each lock matches its manifest and that its packages fit together.
  entry: cudalock verify --offline
  language: python
  files: '\.toml$|(requirements|constraints|overrides).*\.(txt|in)$'
  pass_filenames: false

- id: cudalock-dockerfile
  name: cudalock verify --dockerfile
  description: Check that a Dockerfile installs nothing outside the lock. Give args, such as ["26.08", --dockerfile, Dockerfile].
  entry: cudalock verify --offline
  language: python
  files: '(Docker|Container)file|\.lock\.toml$|(^|/)cudalock/.*\.sh$'
  pass_filenames: false
