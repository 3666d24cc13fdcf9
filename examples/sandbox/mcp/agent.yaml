# augments run examples/sandbox/mcp/agent.yaml
name: adder
instructions: Add 2 and 40 with the tool, check the sum against the server's resource, and report it as its prompt says.
workspace:
  entries:
    server.py: {type: local_file, path: ./server.py}
capabilities:
  - compaction
  - {type: mcp, servers: {maths: {command: [python3, server.py]}}}    # it runs inside the sandbox
model:
  script:
    - call: {maths__add: {a: 2, b: 40}}
    - expect: "42"
      call: {maths__resources: {uri: "constants://answer"}}
    - expect: "42"
      call: {maths__prompts: {name: report, arguments: {total: "42"}}}
    - expect: Say only
      say: It is 42.
