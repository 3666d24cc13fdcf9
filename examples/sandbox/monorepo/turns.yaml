- call: {run_command: {command: python3 check.py}}
- expect: AssertionError
  call: {read_file: {path: ../lib/prices.py}}    # with this, the model gets packages/lib/AGENTS.md
- call: {edit_file: {path: ../lib/prices.py, old: "cents * 1.2", new: "cents * 6 // 5"}}
- call: {run_command: {command: python3 check.py}}
- expect: "[exit code 0]"
  say: Prices now stay in whole cents.
