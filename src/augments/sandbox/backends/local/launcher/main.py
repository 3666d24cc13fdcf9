"""Usage: RUNNER [OPTION...] -- COMMAND...

RUNNER is `namespaces`, `landlock:ABI`, `none`, or the path of bubblewrap. Cgroups are joined here,
before the command exists, so it never runs outside them. `--wait` first waits for a byte on stdin, while the host
moves this process. With `--supervise FOLDER`, Landlock gets a supervisor, which keeps /dev/shm in that folder.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` takes longer to import than all the rest
import os
import sys

FAILED = 125

_OURS = {"--wait": 0, "--cgroup": 1, "--pin": 1, "--supervise": 1}
_ARITY = {**_OURS, "--bind": 2, "--ro-bind": 2, "--dev-bind": 2, "--symlink": 2, "--layers": 3, "--try-layers": 3}
_ARITY.update(dict.fromkeys(("--tmpfs", "--proc", "--dev", "--remount-ro", "--chdir"), 1))
_BUBBLEWRAP = ["--unshare-user", "--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts"]
_BUBBLEWRAP += ["--unshare-cgroup-try", "--hostname", "sandbox", "--cap-drop", "ALL"]


def parse(words: list[str]) -> tuple[list[list[str]], list[str]]:
    options, at = [], 0
    while words[at] != "--":
        options.append(words[at : at + 1 + _ARITY.get(words[at], 0)])
        at += len(options[-1])
    return options, words[at + 1 :]


def apply_limits(options: list[list[str]], host: str = "") -> None:
    """`host` is where the host's root is."""
    for name, *values in options:
        if name == "--wait":
            os.read(0, 1) or os._exit(FAILED)
        elif name == "--cgroup" and not _is_in(host + values[0]):
            # In cgroup v1, moving only this thread avoids a wait of about 10 ms for a global lock.
            members = "tasks" if os.path.exists(f"{host}{values[0]}/tasks") else "cgroup.procs"
            with open(f"{host}{values[0]}/{members}", "wb", 0) as file:
                file.write(b"0")
        elif name == "--pin":
            os.sched_setaffinity(0, map(int, values[0].split(",")))


def _is_in(cgroup: str) -> bool:
    """True if the host has already moved us to this cgroup v2. We may lack the right to move ourselves."""
    if not os.path.exists(f"{cgroup}/cgroup.controllers"):
        return False
    with open(f"{cgroup}/cgroup.procs", "rb", 0) as members:
        return b"%d" % os.getpid() in members.read().split()


def _confine(runner: str, options: list[list[str]], command: list[str]) -> list[str]:
    """Confine this process and return `command`, or return a bubblewrap command line that confines it."""
    from . import kernel, seccomp

    abi = int(runner.partition(":")[2]) if runner.startswith("landlock:") else None
    pinned, sockets = any(option[0] == "--pin" for option in options), False
    if abi is not None:
        from . import landlock

        kernel.limit_privileges()
        kernel.drop_capabilities()
        for folder in (option[1] for option in options if option[0] == "--supervise"):
            from . import supervisor

            sockets = supervisor.start(abi, options, folder)
        landlock.restrict(abi, options)
    elif runner == "namespaces":
        from . import namespaces

        namespaces.enter(options)
    else:
        if os.geteuid() == 0 or any(option[0].endswith("-layers") for option in options):
            from . import namespaces

            options = namespaces.before_bubblewrap(options)
        program, feed = os.pipe()
        os.write(feed, seccomp.build(pinned, None).program())
        os.set_inheritable(program, True)
        theirs = [word for option in options if option[0] not in _OURS for word in option]
        return [runner, *_BUBBLEWRAP, "--seccomp", str(program), *theirs, "--", *command]
    seccomp.install(seccomp.build(pinned, abi, sockets).program())
    return command


def main() -> None:
    runner, (options, command) = sys.argv[1], parse(sys.argv[2:])
    try:
        apply_limits(options)
        if runner != "none":
            command = _confine(runner, options, command)
        if not runner.startswith("/"):
            os.chdir(next(option[1] for option in options if option[0] == "--chdir"))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would pass that on
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"augments: {error}", file=sys.stderr, flush=True)
        os._exit(FAILED)
