"""An MCP server with no library under it, so that it can be as odd as real ones. Its argument adds that many tools.

With NOTES set, it has that many resources, and no method to list templates.
"""

import json
import os
import sys
import time

SCHEMAS = {
    "create_issue": {"type": "object"},
    "with.ref": {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": {"$ref": "#/gone"}}, "required": ["a"]}}},
    "with_ref": {"oneOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"type": "array"}}}]},
    "x" * 90: "no schema",
    **dict.fromkeys(["grow", "hang", "die", "flood", "fail"]),
}
tools = [
    {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": True}} for name, schema in SCHEMAS.items()
]
tools += [{"description": "It has no name."}]
for number in range(int(sys.argv[1])):
    about = "Refund a customer's payment." if number == 211 else f"Manage the records of department {number}. " * 5
    tools.append({"name": f"tool{number}", "description": about, "inputSchema": {"type": "object"}})
notes = [{"uri": f"note://{number}", "name": "note"} for number in range(int(os.environ.get("NOTES", 0)))]
if "NOTES" in os.environ:
    tools.append({"name": "resources", "inputSchema": {}})


def call(name, arguments):
    if name == "grow":
        tools.append({"name": "grown", "inputSchema": {}})
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
    if name == "resources":
        notes.append({"uri": "note://new", "name": "note"})
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/resources/list_changed"}), flush=True)
    if name in ("flood", "hang", "die"):
        print("noise\n" * 500_000 * (name == "flood") + "last words", file=sys.stderr, flush=True)
    if name == "hang":
        time.sleep(600)
    if name == "die":
        sys.exit(7)
    text = f"{name} {json.dumps(arguments)} as {os.environ.get('WHO')}"
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def answer(method, given):
    if method == "initialize":
        offered = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": True}}}
        offered["capabilities"] |= {"resources": {"listChanged": True}} if "NOTES" in os.environ else {}
        return {**offered, "serverInfo": {"name": "odd", "version": "1"}}
    if method == "tools/list":
        at = int(given.get("cursor", 0))
        return {"tools": tools[at : at + 7], **({"nextCursor": str(at + 7)} if tools[at + 7 :] else {})}
    if method == "resources/list":
        at = int(given.get("cursor", 0))
        return {"resources": notes[at : at + 700], **({"nextCursor": str(at + 700)} if notes[at + 700 :] else {})}
    return call(given["name"], given.get("arguments"))


print("A banner, which is no message.", flush=True)
for request in map(json.loads, sys.stdin):
    if request.get("method") == "resources/templates/list":
        print(
            json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "No"}}), flush=True
        )
    elif "id" in request:
        result = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
