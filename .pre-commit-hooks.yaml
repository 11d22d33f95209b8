# `system` runs the project's own xcluster: a hook in an environment of its own would check that one instead.
- id: xcluster-check
  name: xcluster check
  description: Check the active Python environment, by itself or against a lock file or a cluster.
  entry: xcluster check
  language: system
  pass_filenames: false
  always_run: true
