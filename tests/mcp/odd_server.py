"""A stdio MCP server that misbehaves in ways that no MCP library allows.

Usage: odd_server.py [TOOLS.json]
"""

import json
import os
import sys
import time
from pathlib import Path

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [
    {"name": "echo", "inputSchema": TEXT, "annotations": {"readOnlyHint": True}},
    {"name": "wipe", "inputSchema": TEXT, "annotations": {"destructiveHint": True}},
    *({"name": name, "inputSchema": TEXT} for name in ("give", "sh", "hang", "die", "refuse")),
]


def text_result(text):
    return {"content": [{"type": "text", "text": text}]}


def call(name, arguments):
    if name in ("hang", "die"):
        with open("calls", "a") as calls:
            print(name, file=calls)
        print("out of cheese", file=sys.stderr, flush=True)
        time.sleep(600) if name == "hang" else os._exit(3)
    if name == "give":
        return json.loads(arguments["text"])
    if name == "sh":
        return text_result(os.popen(f"exec 2>&1; {arguments['text']}").read())
    return text_result(json.dumps([name, arguments]))


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
        return {"result": {"protocolVersion": "2024-11-05", **about}}
    if method == "tools/list":
        given = sys.argv[1:] and os.path.expandvars(Path(sys.argv[1]).read_text())
        tools, at = json.loads(given) if given else TOOLS, int(params.get("cursor") or 0)
        more = {"nextCursor": str(at + 50)} if tools[at + 50 :] else {}
        return {"result": {"tools": tools[at : at + 50], **more}}
    if method != "tools/call" or params["name"] == "refuse":
        return {"error": {"code": -32602, "message": "Not today."}}
    return {"result": call(params["name"], params.get("arguments"))}


print("Odd server is listening!", flush=True)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
