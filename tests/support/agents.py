"""Short ways to declare an agent, and to read what its run did."""

import asyncio
import os

from augments import LocalSandbox, Runner, SandboxAgent
from augments.runner.storage.log import RunLog

RUNNER = os.environ.get("AUGMENTS_TEST_RUNNER", "auto")


def agent(*turns, files=None, **settings):
    """With the shell and the file tools. `turns` are its model's script, and `files` its workspace."""
    declared = {"name": "test", "capabilities": ["shell", "filesystem"], "sandbox": LocalSandbox(runner=RUNNER)}
    if turns:
        declared["model"] = {"script": list(turns)}
    if files:
        declared["workspace"] = {"entries": {p: {"type": "file", "content": text} for p, text in files.items()}}
    return SandboxAgent(**declared | settings)


def call(tool, /, expect=(), **arguments):
    return {"expect": expect, "call": {tool: arguments}}


def shell(command, expect=(), **arguments):
    return call("run_command", expect, command=command, **arguments)


def say(text="done", expect=()):
    return {"expect": expect, "say": text}


def logged(run, kind=None):
    return [event for event in RunLog.find(run.run_id).events() if kind in (None, event.type)]


def kinds(changes):
    return {change.path: change.kind for change in changes}


def run_on(project, *scripts, **workspace):
    """A run that has carried out the first shell script on a copy of a folder. Each `follow_up` does the next."""
    turns = [turn for script in scripts for turn in (shell(f"set -e; {script}; echo ok"), say(expect="ok"))]
    workspace = {"entries": {".": {"type": "local_dir", "path": project}}, **workspace}
    return Runner.run_sync(agent(*turns, workspace=workspace), "the task")


def follow_up(run):
    return asyncio.run(Runner.resume(run.run_id, "more"))
