"""Decide which host paths a sandbox needs in order to run the programs on the user's PATH.

A folder is never shared only because it is on the PATH. We share only a known part of a toolchain, an installation that
is recognised by its files, or a single program.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import translate
from functools import cache, lru_cache
from pathlib import Path

from augments.core.errors import ConfigError
from augments.core.state_dir import state_root
from augments.sandbox.backends.local.interpreters import venv_interpreter
from augments.sandbox.backends.local.policy import SYSTEM_PATH, is_under, system_binds
from augments.sandbox.backends.local.toolchains.links import (
    ResolvedPath,
    follow,
    is_file,
    is_folder,
    is_link,
    is_runnable,
    links_out_of,
    matches,
    mode_of,
    real_path,
    upwards,
)
from augments.sandbox.backends.local.toolchains.plan import OTHER, Location, SharePlan, ShareSettings
from augments.sandbox.backends.local.toolchains.secrets import filtered, is_secret, replacement, secrets_in
from augments.sandbox.backends.local.toolchains.settings import Filter, redact
from augments.sandbox.backends.local.toolchains.table import TOOLCHAINS, Toolchain
from augments.sandbox.backends.local.toolchains.tracking import TrackedResult, names_in, track

_PARTS = "bin sbin lib lib32 lib64 libexec include share"
_REPOSITORIES = (".git", ".hg", ".jj", ".svn")
_MANIFESTS = (
    "package.json pyproject.toml setup.py requirements*.txt Cargo.toml go.mod pom.xml build.gradle* Gemfile Rakefile "
    "*.gemspec composer.json CMakeLists.txt meson.build Makefile"
)
_PACKAGE = re.compile(r"/usr/(local|share|lib|lib64|libexec)/.+(?=/bin$)")
_FOREIGN = re.compile(r"/mnt/[a-z]/.*|(/var/lib/snapd)?/snap/bin")
"""Windows' folders under WSL, and snaps, which run only through their own sandbox."""
_MAX_SINGLE_FILES = 100
_SEARCH_DEPTH = 6


@cache
def _pattern(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs.split())) or "(?!)")


def _interpreter_of(venv: str) -> Iterator[str]:
    if is_file(f"{venv}/pyvenv.cfg"):
        track(os.path.dirname(os.path.dirname(real_path(f"{venv}/bin/python"))) + "/")
        yield from venv_interpreter(Path(venv))


@lru_cache(maxsize=16)
def _last_plan(*inputs: object) -> list[TrackedResult[SharePlan]]:
    """Holds the latest plan for these inputs, if there is one."""
    return []


class SharePlanner:
    """`projects` maps each host folder that is copied into the sandbox to the path of its copy."""

    def __init__(self, projects: Mapping[str, str]) -> None:
        self._projects, self.home = projects, real_path(os.path.expanduser("~"))
        self._state = str(state_root())
        self._system = frozenset(path for bind in system_binds() for path in (bind.source, bind.target))
        self._values, self._usual = {"~": self.home}, {"~": "~"}
        self._installs: dict[str, list[Toolchain]] = {}
        self._scanned: set[str] = set()

    def build(self, wanted: ShareSettings, interpreters: Sequence[str], recorded: Mapping[str, str]) -> SharePlan:
        """`interpreters` are the paths of the interpreters that the worker and the project's environments use.

        `recorded` holds variables for folders that the project's own files name. They override the host's variables.
        Sandboxes share a plan for as long as its inputs and the files that it came from stay the same.
        """
        given = (wanted.read_paths, wanted.cache_paths, interpreters, recorded.items(), self._projects.items())
        host = (os.environb.items(), (os.geteuid(), os.getegid(), *os.getgroups()), (self.home, self._state))
        last = _last_plan(wanted.toolchains, self._system, *map(tuple, (*given, *host)))
        if not (last and (tracked := last[0]).is_current()):
            last[:] = [tracked := TrackedResult(lambda: self._build(wanted, interpreters, recorded))]
        return tracked.result

    def _build(self, wanted: ShareSettings, interpreters: Sequence[str], recorded: Mapping[str, str]) -> SharePlan:
        self._system_path = set(map(real_path, SYSTEM_PATH.split(":")))
        self.plan = SharePlan(wanted.toolchains)
        self._add_links(os.path.abspath(os.path.expanduser("~")))
        for setting, paths in (("read_paths", wanted.read_paths), ("cache_paths", wanted.cache_paths)):
            for path in paths:
                if not mode_of(str(path)):
                    raise ConfigError(f"sandbox.{setting}: {path} does not exist")
        self.plan.shown |= {self._add_links(str(path)): "sandbox.read_paths" for path in wanted.read_paths}
        self._share_system()
        for part in interpreters:
            self.plan.shown.setdefault(self._add_links(part), "interpreters")
            if part.endswith("/bin"):
                self._mask_secrets(real_path(os.path.dirname(part)))
        for path in wanted.cache_paths:
            if not self._share_cache(str(path), "sandbox.cache_paths"):
                raise ConfigError(
                    f"sandbox.cache_paths: {path} must be a folder outside the project, and not your home"
                )
        if wanted.toolchains:
            self._share_toolchains(recorded)
        return self.plan

    def _share_system(self) -> None:
        """Share the parts of /etc that system programs link to, and mask the secrets in system folders."""
        for folder in self._system_path:
            for home in links_out_of(folder):
                if package := _PACKAGE.match(home):
                    self._scan_install(package[0])
        for folder in ("/usr", "/usr/local", *(path for path in self._system if path.startswith("/etc/java"))):
            self._mask_secrets(folder)

    def _share_toolchains(self, recorded: Mapping[str, str]) -> None:
        for row in TOOLCHAINS:
            self._share_row(row, recorded)
        for entry in dict.fromkeys(map(os.path.normpath, os.get_exec_path())):
            if entry.startswith("/") and not _FOREIGN.fullmatch(entry) and is_folder(entry):
                self._share_folder(entry)
        for name, value in [*self.plan.variables.items()]:
            if not name.endswith("PATH") and value.startswith("/") and mode_of(value):
                self._share_named(name, follow(value))

    def _share_cache(self, path: str, name: str, read_only: bool = False) -> bool:
        if not is_folder(real := follow(path).end) or not self._may_show(real) or self._copy_of(real):
            return False
        self.plan.caches[self._add_links(path)] = name
        if read_only:
            self.plan.read_only_caches.add(real)
        self._mask_secrets(real)
        return True

    def _add_links(self, path: str) -> str:
        """Add the links on the way to a path to the sandbox, and return the resolved path."""
        end, links = follow(path)
        self.plan.links |= links
        return end

    def _may_show(self, real: str) -> bool:
        return not (is_under(self.home, real) or is_under(self._state, real))

    def _is_shown(self, real: str) -> bool:
        return any(p in self.plan.shown or p in self._system or p in self.plan.caches for p in upwards(real))

    def _copy_of(self, real: str) -> str | None:
        tops = (top for top in upwards(real) if top in self._projects and not is_under(self.home, top))
        return next((self._projects[top] + real.removeprefix(top) for top in tops), None)

    def _show(self, path: str, name: str) -> None:
        if self._may_show(real := follow(path).end) and mode_of(real) and not self._copy_of(real):
            self.plan.shown.setdefault(self._add_links(path), name)

    # The table

    def _expand(self, template: str, usual: bool = False) -> str:
        first, slash, rest = template.partition("/")
        return (self._usual if usual else self._values).get(first, first) + slash + rest

    def _location(self, template: str) -> Location:
        return Location(self._expand(template), self._expand(template, usual=True))

    def _share_row(self, row: Toolchain, recorded: Mapping[str, str]) -> None:
        plan = self.plan
        for variable, default in row.places.items():
            given = recorded.get(variable) or os.environ.get(variable, "").partition(":")[0]
            self._usual[f"${variable}"] = self._expand(default, usual=True)
            self._values[f"${variable}"] = os.path.normpath(given if given.startswith("/") else self._expand(default))
            if given.startswith("/"):
                plan.places[variable] = given
                self._add_links(given)
        for template in row.installs.split():
            top = re.sub(r"(/\*)+$", "", template)
            for path in self._existing(top):
                self._show(path, row.name)
                for install in matches(path, template.removeprefix(top)[1:]):
                    self._mask_secrets(real_path(install))
        for read_only, templates in ((False, row.caches), (True, row.read_only_caches)):
            for path in (path for template in templates.split() for path in self._existing(template)):
                self._share_cache(path, row.name, read_only)
        for first, _, rest in (template.partition("/") for template in row.searched.split()):
            for path in matches(self._expand(first), rest):
                self._mask_secrets(path)
        for template, keep in row.settings.items():
            if is_file(path := self._expand(template)):
                self._rewrite(path, self._expand(template, usual=True), keep)
        for folder in {above for top in (self.home, *self._projects) for above in upwards(top)}:
            for path in (f"{folder}/{name}" for name in row.version_files.split() if not self._copy_of(folder)):
                if is_file(path):
                    self._rewrite(
                        path, re.sub(f"^{re.escape(self.home)}/", "~/", path), row.version_filter, follow_link=False
                    )
        wanted = _pattern(row.variables)
        plan.variables |= {name: redact(os.environ[name]) for name in os.environ if wanted.match(name)}
        plan.environment |= {name: self._location(value) for name, value in row.environment.items()}
        for file, (key, value) in row.additions.items():
            plan.additions.append((self._location(file), key, self._location(value)))

    def _existing(self, template: str) -> Iterator[str]:
        """Yield the paths that match a template. A relative one is skipped here: it is relative to an installation."""
        first, _, rest = template.partition("/")
        if (top := self._expand(first)).startswith("/") or not first:
            for path in matches(top, rest):
                self.plan.usual[os.path.normpath(self._expand(first, usual=True) + path.removeprefix(top))] = path
                yield path

    def _rewrite(self, path: str, usual: str, keep: Filter, follow_link: bool = True) -> None:
        """Add a filtered copy of a settings file.

        Without `follow_link`, a link is skipped unless it is directly in the home folder. That is for files in a
        project's parent folders, which may be untrusted.
        """
        folder = os.path.dirname(path)
        if not (follow_link or folder == self.home) and is_link(path):
            return
        if (text := filtered(path, keep)) is None:
            self.plan.withheld[path] = "it cannot be parsed, so its credentials could not be removed"
        elif text:
            self.plan.settings[Location(path, usual)] = text
            self._add_links(folder)

    # The PATH

    def _share_folder(self, entry: str) -> None:
        real = follow(entry).end
        if copy := self._copy_of(real):
            self.plan.path.append(copy)
            return
        shared_whole = self._is_shown(real) or self._share_install(real)
        if not shared_whole and (why := self._why_not_shared(real) or self._share_programs(real)):
            self.plan.withheld[entry] = why
            return
        self._add_links(entry)
        self.plan.path.append(entry)
        for home, links in links_out_of(real).items():
            if real in self._system_path and self._is_shown(home):
                continue
            for name, resolved in links.items():
                if why := self._share_program(resolved):
                    self.plan.withheld[f"{entry}/{name}"] = f"it links to {resolved.end}, and {why}"

    def _share_programs(self, folder: str) -> str | None:
        """Share only the programs of a folder that is not an installation. Return the reason if that fails."""
        paths = [f"{folder}/{name}" for name in sorted(names_in(folder))]
        links = {path: os.readlink(path) for path in paths if is_link(path)}
        programs = [path for path in paths if path not in links and is_runnable(path, scripts=True)]
        programs = [path for path in programs if not is_secret(os.path.basename(path))]
        if len(programs) + len(links) == len(paths):
            self._show(folder, OTHER)
        elif len(programs) > _MAX_SINGLE_FILES:
            return f"it has other files among more than {_MAX_SINGLE_FILES} programs"
        else:
            self.plan.shown |= dict.fromkeys(programs, OTHER)
            self.plan.links |= links
        if any(map(is_runnable, programs)):
            self._share_libraries(folder)
        return None

    def _share_libraries(self, folder: str) -> None:
        """Share the libraries beside a `bin` that has a compiled program, even if the table does not list the tool."""
        top, name = os.path.split(folder)
        if name == "bin" and self._may_show(top) and top != f"{self.home}/.local":
            for part in (f"{top}/{part}" for part in _PARTS.split() if not part.endswith("bin")):
                if is_folder(part) and not is_link(part) and not self._why_not_shared(part):
                    self._show(part, OTHER)
            self._scan_install(top)

    def _share_program(self, resolved: ResolvedPath) -> str | None:
        """Share the target of a link on the PATH. Return the reason if that fails."""
        home = os.path.dirname(resolved.end)
        if package := _PACKAGE.match(home):
            self._scan_install(package[0])
        if not (self._is_shown(resolved.end) or self._copy_of(resolved.end)):
            if not is_runnable(resolved.end, scripts=True):
                return None
            if not self._share_install(home):
                if why := self._why_not_shared(home):
                    return why
                self._show(resolved.end, OTHER)
                if is_runnable(resolved.end):
                    self._share_libraries(home)
        self.plan.links |= resolved.links
        return None

    def _share_named(self, variable: str, resolved: ResolvedPath) -> None:
        """Share the path in a variable such as JAVA_HOME or CC. If that fails, drop the variable too."""
        if copy := self._copy_of(resolved.end):
            self.plan.variables[variable] = copy
        elif is_folder(resolved.end) and (self._is_shown(resolved.end) or self._share_install(resolved.end)):
            self.plan.links |= resolved.links
        elif is_folder(resolved.end) or self._share_program(resolved):
            del self.plan.variables[variable]
            self.plan.withheld[f"${variable}"] = f"{resolved.end} is not a known installation, or is part of a project"

    def _why_not_shared(self, folder: str, levels: int | None = None) -> str | None:
        """Return why a folder must not be shared, or None. `levels` limits the search upwards for project files."""
        if not self._may_show(folder):
            return "it is or contains your home" if is_under(self.home, folder) else "it contains stored runs"
        if top := self._repository(folder):
            return f"it is part of the project in {top}"
        for top in (above for above in [*upwards(folder)][:levels] if not is_under(self.home, above)):
            if any(map(_pattern(_MANIFESTS).match, names_in(top))):
                return f"it is part of the project in {top}"
        return None

    def _repository(self, folder: str) -> str | None:
        """Return the repository that contains a folder. A home folder that is a dotfiles repository does not count."""
        tops = (top for top in upwards(folder) if not is_under(self.home, top))
        return next((top for top in tops if any(track(f"{top}/{name}") for name in _REPOSITORIES)), None)

    # Installations

    def _toolchains_in(self, folder: str) -> list[Toolchain]:
        """Return the toolchains installed in a folder. One that contains others, such as conda, comes first."""
        if folder not in self._installs:
            names = set(names_in(folder))
            likely = ((row, mark) for row in TOOLCHAINS for mark in row.markers.split() if mark.split("/")[0] in names)
            marked = {row.name: row for row, mark in likely if matches(folder, mark)}.values()
            self._installs[folder] = sorted(marked, key=lambda row: (not row.is_checkout, -len(row.parts)))
        return self._installs[folder]

    def _share_install(self, folder: str) -> bool:
        """Share the installation that contains a folder, if there is one and it is not inside a project."""
        for top in [*upwards(folder)][:_SEARCH_DEPTH]:
            if is_under(self.home, top) or not (rows := self._toolchains_in(top)):
                continue
            parts = _pattern(" ".join([_PARTS, *(row.parts for row in rows)]))
            if top != folder and not parts.match(folder.removeprefix(f"{top}/").partition("/")[0]):
                continue
            if not rows[0].is_checkout and self._may_show(top) and self._why_not_shared(top, levels=1):
                return False
            self._show_install(top, rows, parts)
            return self._is_shown(folder) or top == folder
        return False

    def _show_install(self, top: str, rows: list[Toolchain], parts: re.Pattern[str]) -> None:
        name = rows[0].name
        # In ~/.local, these folders hold the private data of all programs.
        shared = ("share", "etc", "opt") if os.path.dirname(top) == self.home and top.endswith("/.local") else ()
        for path in (f"{top}/{part}" for part in names_in(top) if parts.match(part) and part not in shared):
            if rows[0].is_checkout or not self._repository(real_path(path)):
                self._show(path, name)
        for path in _interpreter_of(top):
            self._show(path, name)
            self._mask_secrets(os.path.dirname(path))
        for row in rows:
            for cache_name in (path for path in row.caches.split() if path[0] not in "~$/"):
                self._share_cache(f"{top}/{cache_name}", row.name)
        self._scan_install(top)

    def _scan_install(self, install: str) -> None:
        if install in self._scanned:
            return
        self._scanned.add(install)
        for folder in (install, f"{install}/bin"):
            for home, links in links_out_of(folder).items():
                for resolved in links.values() if is_under(home, "/etc") else ():
                    self._show_from_etc(resolved.end)
                    self.plan.links |= resolved.links
        self._mask_secrets(install)

    def _show_from_etc(self, path: str) -> None:
        """Share a path in /etc file by file, and only what every user of the machine may read."""
        if self._is_shown(path) or not mode_of(path) & 0o004:
            return
        if not is_folder(path):
            if not is_secret(os.path.basename(path)):
                self.plan.shown[path] = "/etc"
            elif text := replacement(path):
                self.plan.settings[Location(path, path)] = text
        elif len(names := names_in(path)) <= _MAX_SINGLE_FILES:
            for name in (name for name in names if not is_link(f"{path}/{name}")):
                self._show_from_etc(f"{path}/{name}")

    def _mask_secrets(self, top: str) -> None:
        self.plan.masked.update(secrets_in(top))
