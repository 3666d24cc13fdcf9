"""The program that confines itself and then execs the command, and the fork server. Standard library only.

It accepts bubblewrap's file system options, so one list of options works for every Linux runner. It adds `--layers
SOURCE FOLDER TARGET` for an overlay, and `--try-layers` for an overlay that falls back to an empty folder.

The SSH backend runs it on other machines, so all but the fork server must work on Python 3.8.
"""

import os

FOR_WORKER, FOR_OTHER = b"w", b"o"
"""The requests to the fork server."""


def only_bubblewrap_may_mount() -> bool:
    """True if AppArmor restricts this user's namespaces, as on Ubuntu 24.04."""
    try:
        with open("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "rb") as setting:
            return os.geteuid() != 0 and setting.read(1) == b"1"
    except OSError:
        return False


def find_bubblewrap() -> str | None:
    import shutil

    # A relative folder on the PATH could be inside an untrusted project.
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    if only_bubblewrap_may_mount():  # AppArmor's profile applies only to the program at this path
        folders.insert(0, "/usr/bin")
    return shutil.which("bwrap", path=os.pathsep.join(folders))
