- id: dreamd-lint
  name: dreamd lint
  description: Finds dead links, secrets and failing checks in the agent memory.
  entry: dreamd lint
  language: python
  pass_filenames: false
  always_run: true
