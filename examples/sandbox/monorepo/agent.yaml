# augments run examples/sandbox/monorepo/agent.yaml
name: packager
instructions: Make `python3 check.py` pass. The fault is in a sibling package.
agents_md: true
model: {script: turns.yaml}
workspace:
  entries:
    .: {type: local_dir, path: ./project}
  workdir: packages/app    # commands start here, and have the programs on your PATH
capabilities: [compaction, shell, filesystem]
