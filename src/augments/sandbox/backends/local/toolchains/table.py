"""The table of known toolchains. To add a tool, add a row. A string field is a list, separated by spaces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from augments.sandbox.backends.local.toolchains.settings import Filter, ini, lines, maven, toml, yaml


class Client(NamedTuple):
    """A package client, and a command that reveals its indexes. The command runs in a sandbox."""

    program: str
    markers: str
    """A project that has one of these files uses this client. They are copied in, since they may name an index."""
    probe: str
    """A shell command. The hosts that it connects to, and the URLs that it prints on stdout, count as indexes."""


@dataclass(frozen=True)
class Toolchain:
    """One tool. Paths start with `~`, `/`, or a variable from `places` or from the host."""

    name: str
    places: Mapping[str, str] = field(default_factory=dict)
    """Variables that say where it keeps its files, with their defaults. Inside, each is a private folder."""
    installs: str = ""
    """Mounted read-only. A path that ends in `/*` holds installations, which are searched for secrets."""
    markers: str = ""
    """Globs that identify an installation found through the PATH. The first part of each has no wildcard."""
    parts: str = ""
    """What such an installation needs besides the usual `bin`, `lib` and so on."""
    caches: str = ""
    """Downloads. Writes go to an overlay, and without one the cache starts empty."""
    read_only_caches: str = ""
    """Like `caches`, but these are also usable when mounted read-only."""
    searched: str = ""
    """Subfolders of the paths above that are also searched for secrets."""
    secrets: str = ""
    """What may hold credentials within an installation or a cache, besides `SECRET_NAMES`."""
    settings: Mapping[str, Filter] = field(default_factory=dict)
    """Settings files that are rewritten in the sandbox, with only what the filter keeps."""
    version_files: str = ""
    """Files that choose a version for the folders below them."""
    version_filter: Filter = str
    variables: str = ""
    """Passed on from the host, without the credentials in URLs."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Set inside. A value may be a path."""
    additions: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Maps a settings file to a key and a path, which are added to it in the sandbox."""
    is_checkout: bool = False
    """Whether an installation may be a git repository. Otherwise a repository is treated as a user's project."""
    clients: tuple[Client, ...] = ()


SECRET_NAMES = (
    r"\.?(credentials(\.\w+)?|npmrc|yarnrc(\.yml)?|condarc|mambarc|netrc|pypirc|gemrc|git-credentials|env(\..*)?)"
    r"|settings(-security)?\.xml|gradle\.properties|pip\.conf|uv(-receipt)?\.toml|auth\.(json|toml)|.*\.(password|key|token)"
)
"""Names of files that hold credentials. They are masked in the `SETTINGS_FOLDERS` of an installation or a cache."""
SETTINGS_FOLDERS = ("", "etc", "conf", "conf/management", "management", "lib/node_modules/npm")

_NPMRC = lines(r"(@[\w.-]+:)?registry|node-linker|shamefully-hoist|legacy-peer-deps|ignore-scripts|save-exact")
_PIP = ini(r"(extra-)?index-url|trusted-host")
_UV = toml(r"(pip\.)?(extra-)?index-url|index\.(name|url|default|explicit)|index-strategy|python-preference")
_CARGO = toml(r"source|registries\.[^.]+\.(index|protocol)|registry\.default|alias|profile|target|build\.rustflags")
_MISE = toml(r"tools|alias|settings\.idiomatic_version\w+")
_CONDA = yaml(r"(default_|custom_)?channels|channel_(alias|priority)")

REPLACEMENTS: Mapping[str, tuple[Filter, str]] = {
    "settings.xml": (maven, "<settings/>\n"),
    "npmrc": (_NPMRC, ""),
    "pip.conf": (_PIP, ""),
    ".condarc": (_CONDA, ""),
}
"""For each secret file's name: a filter, and the text to use if it keeps nothing. Other secrets become empty."""

_GRADLE_PROBE = """mkdir /tmp/gradle; cp -r gradlew gradle /tmp/gradle; cd /tmp/gradle; touch settings.gradle
cat >build.gradle <<END
repositories { gradlePluginPortal(); mavenCentral() }
repositories.each { if (it.hasProperty('url')) println it.url }
configurations { probe }
dependencies { probe 'org.gradle:gradle-hello-world-plugin:0.2' }
configurations.probe.files
END
$(ls ./gradlew || echo gradle) --quiet --no-daemon --refresh-dependencies help"""
_CARGO_PROBE = """mkdir -p /tmp/cargo probe/src; cp "${CARGO_HOME:-$HOME/.cargo}"/config* /tmp/cargo; cd probe
touch src/lib.rs; printf '[package]\\nname="probe"\\nversion="0.1.0"\\n[dependencies]\\ncfg-if="1"\\n' >Cargo.toml
echo '[workspace]' >>Cargo.toml; grep -hs index /tmp/cargo/config* ../.cargo/config.toml
CARGO_HOME=/tmp/cargo CARGO_NET_RETRY=0 cargo fetch"""
_GO_PROBE = """go env GOPROXY; cd /tmp; export GOPROXY=$(go env GOPROXY | sed 's/[,|]direct//')
GOMODCACHE=/tmp/modules GOFLAGS=-modcacherw go mod download rsc.io/quote@v1.5.2"""

TOOLCHAINS = (
    Toolchain(
        "XDG folders",
        places={
            "XDG_CACHE_HOME": "~/.cache",
            "XDG_CONFIG_HOME": "~/.config",
            "XDG_DATA_HOME": "~/.local/share",
        },
    ),
    Toolchain(
        "Rust",
        places={"RUSTUP_HOME": "~/.rustup", "CARGO_HOME": "~/.cargo"},
        installs="$RUSTUP_HOME/toolchains $RUSTUP_HOME/settings.toml $CARGO_HOME/bin",
        markers="lib/rustlib",
        read_only_caches="$CARGO_HOME/registry $CARGO_HOME/git",
        searched="$CARGO_HOME/git/db/*",
        secrets="FETCH_HEAD",
        settings={"$CARGO_HOME/config.toml": _CARGO, "$CARGO_HOME/config": _CARGO},
        version_files="rust-toolchain rust-toolchain.toml",
        variables="RUSTUP_TOOLCHAIN RUSTFLAGS CARGO_REGISTRIES_*_INDEX",
        clients=(Client("cargo", "Cargo.toml .cargo/config.toml", _CARGO_PROBE),),
    ),
    Toolchain(
        "Go",
        places={"GOPATH": "~/go", "GOMODCACHE": "$GOPATH/pkg/mod"},
        installs="$GOPATH/bin",
        markers="pkg/tool/*/compile",
        parts="VERSION go.env api misc pkg src",
        read_only_caches="$GOMODCACHE $GOPATH/pkg/sumdb",
        secrets="cache/vcs",
        settings={"$XDG_CONFIG_HOME/go/env": lines(r"GO(PROXY|NOPROXY|SUMDB|NOSUMDB|PRIVATE|FLAGS|TOOLCHAIN)")},
        variables="GOROOT GOPROXY GONOPROXY GOSUMDB GONOSUMDB GOPRIVATE GOFLAGS GOTOOLCHAIN CGO_ENABLED",
        clients=(Client("go", "go.mod go.work", _GO_PROBE),),
    ),
    Toolchain(
        "Java",
        places={"SDKMAN_DIR": "~/.sdkman"},
        installs="$SDKMAN_DIR/candidates/*/* ~/.jdks/* ~/.jenv/bin ~/.jenv/libexec ~/.jenv/versions ~/.jenv/version",
        markers="lib/jvm.cfg jre/lib/rt.jar",
        parts="conf jmods jre release",
        version_files=".java-version",
        variables="JAVA_HOME",
    ),
    Toolchain(
        "Maven",
        installs="~/.m2/toolchains.xml",
        markers="boot/plexus-classworlds*",
        parts="boot conf",
        read_only_caches="~/.m2/repository ~/.m2/wrapper",
        searched="~/.m2/wrapper/dists/*/* ~/.m2/wrapper/dists/*/*/*",
        settings={"~/.m2/settings.xml": maven},
        variables="MAVEN_HOME M2_HOME",
        clients=(
            Client("java", "pom.xml", "mvn -B -U -Dmaven.repo.local=/tmp/maven a:b:1:c | grep '^.INFO. Downloading'"),
        ),
    ),
    Toolchain(
        "Gradle",
        places={"GRADLE_USER_HOME": "~/.gradle"},
        installs="$GRADLE_USER_HOME/jdks/*",
        markers="lib/gradle-launcher*",
        caches="$GRADLE_USER_HOME/caches/modules-2 $GRADLE_USER_HOME/wrapper",
        searched="$GRADLE_USER_HOME/wrapper/dists/*/*/*",
        secrets="init.d",
        clients=(Client("java", "build.gradle* settings.gradle* gradlew gradle/wrapper/*", _GRADLE_PROBE),),
    ),
    Toolchain(
        "Python",
        places={"PIP_CACHE_DIR": "$XDG_CACHE_HOME/pip"},
        installs="~/.local/lib/python3*/site-packages",
        markers="lib/python[23]*/os.py pyvenv.cfg",
        parts="pyvenv.cfg",
        caches="$PIP_CACHE_DIR $XDG_CACHE_HOME/pypoetry/artifacts $XDG_CACHE_HOME/pypoetry/cache",
        settings=dict.fromkeys(["/etc/pip.conf", "~/.pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf"], _PIP),
        variables="VIRTUAL_ENV PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST",
        clients=(
            Client(
                "python3",
                "pyproject.toml setup.py setup.cfg requirements*.txt",
                "python3 -m pip config list | grep index-url; grep -hs -e index-url -e '^-i ' requirements*.txt\n"
                "python3 -m pip download --no-deps --no-cache-dir --retries 0 --dest /tmp/pip iniconfig >&2",
            ),
        ),
    ),
    Toolchain(
        "uv",
        places={"UV_CACHE_DIR": "$XDG_CACHE_HOME/uv", "UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python"},
        installs="$UV_PYTHON_INSTALL_DIR/* $XDG_DATA_HOME/uv/tools/*",
        caches="$UV_CACHE_DIR $XDG_DATA_HOME/uv/tools",  # uvx writes a lock file in the tools folder
        settings=dict.fromkeys(["/etc/uv/uv.toml", "$XDG_CONFIG_HOME/uv/uv.toml"], _UV),
        variables="UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_INDEX_STRATEGY UV_PYTHON",
        environment={"UV_LINK_MODE": "copy"},
        clients=(
            Client(
                "uv",
                "pyproject.toml uv.toml requirements*.txt",
                "uv pip compile --no-header --emit-index-url - </dev/null\n"
                "UV_HTTP_RETRIES=0 uv pip install --no-cache --no-deps --target /tmp/uv iniconfig >&2",
            ),
        ),
    ),
    Toolchain(
        "pyenv",
        places={"PYENV_ROOT": "~/.pyenv"},
        installs="$PYENV_ROOT/bin $PYENV_ROOT/libexec $PYENV_ROOT/plugins/* $PYENV_ROOT/pyenv.d $PYENV_ROOT/shims"
        " $PYENV_ROOT/version $PYENV_ROOT/versions/*",
        version_files=".python-version",
        variables="PYENV_VERSION",
    ),
    Toolchain(
        "conda",
        places={"MAMBA_ROOT_PREFIX": "~/.local/share/mamba"},
        markers="conda-meta",
        parts="conda-meta condabin compiler_compat etc go opt shell ssl *-conda-* *-conda_* .condarc",
        caches="pkgs ~/.conda/pkgs ~/micromamba/pkgs $MAMBA_ROOT_PREFIX/pkgs",
        secrets="conda-meta/state conda-meta/history etc/conda/activate.d etc/conda/env_vars.d urls urls.txt",
        settings={"~/.condarc": _CONDA},
        variables="CONDA_PREFIX CONDA_DEFAULT_ENV CONDA_EXE",
        clients=(Client("conda", "environment.y*ml", "conda info | grep /noarch"),),
    ),
    Toolchain(
        "Node.js",
        places={"NVM_DIR": "~/.nvm", "VOLTA_HOME": "~/.volta", "npm_config_cache": "~/.npm"},
        installs="$NVM_DIR/versions/node/* $NVM_DIR/alias $NVM_DIR/nvm.sh $VOLTA_HOME/bin $VOLTA_HOME/tools/image/*/*"
        " $VOLTA_HOME/tools/user",
        markers="lib/node_modules include/node",
        parts="etc",
        caches="$npm_config_cache/_cacache $npm_config_cache/_npx $XDG_CACHE_HOME/node-gyp $XDG_CACHE_HOME/yarn"
        " ~/.yarn/berry/cache ~/.bun/install/cache",
        settings={"~/.npmrc": _NPMRC, "~/.yarnrc": _NPMRC, "~/.yarnrc.yml": yaml(r"(.*\.)?npmRegistryServer")},
        version_files=".nvmrc .node-version",
        variables="npm_config_registry NPM_CONFIG_REGISTRY",
        clients=(
            Client(
                "npm",
                "package.json .npmrc",
                "npm config get registry; npm config list | grep '^@.*:registry'\n"
                "npm pack ms --cache /tmp/npm --fetch-retries 0 --pack-destination /tmp >&2",
            ),
            Client("yarn", "yarn.lock .yarnrc*", "yarn config get registry; yarn config get npmRegistryServer"),
        ),
    ),
    Toolchain(
        "corepack",
        places={"COREPACK_HOME": "$XDG_CACHE_HOME/node/corepack"},
        read_only_caches="$COREPACK_HOME",
        variables="COREPACK_NPM_REGISTRY",
        environment={"COREPACK_ENABLE_DOWNLOAD_PROMPT": "0"},
    ),
    Toolchain(
        "pnpm",
        places={"PNPM_HOME": "$XDG_DATA_HOME/pnpm", "pnpm_config_store_dir": "$PNPM_HOME/store"},
        installs="$PNPM_HOME/global/* $PNPM_HOME/nodejs/*",
        caches="$pnpm_config_store_dir/v[0-9]* $XDG_CACHE_HOME/pnpm",
        read_only_caches="$PNPM_HOME/.tools",
        settings={"$XDG_CONFIG_HOME/pnpm/rc": _NPMRC},
        # The store and the project are on different mounts, so by default pnpm would create a store in the project.
        environment={"pnpm_config_store_dir": "$pnpm_config_store_dir"},
        additions={"$XDG_CONFIG_HOME/pnpm/rc": ("store-dir", "$pnpm_config_store_dir")},
    ),
    Toolchain(
        "mise",
        places={"MISE_DATA_DIR": "$XDG_DATA_HOME/mise"},
        installs="$MISE_DATA_DIR/installs/*/* $MISE_DATA_DIR/plugins/* $MISE_DATA_DIR/shims",
        settings={"$XDG_CONFIG_HOME/mise/config.toml": _MISE},
        version_files="mise.toml .mise.toml mise.local.toml .mise.local.toml mise/config.toml .config/mise.toml",
        version_filter=_MISE,
        environment={"MISE_TRUSTED_CONFIG_PATHS": "/", "MISE_OFFLINE": "1"},
    ),
    Toolchain(
        "asdf",
        places={"ASDF_DATA_DIR": "~/.asdf"},
        installs="$ASDF_DATA_DIR/installs/*/* $ASDF_DATA_DIR/plugins/* $ASDF_DATA_DIR/shims $ASDF_DATA_DIR/bin"
        " $ASDF_DATA_DIR/lib $ASDF_DATA_DIR/defaults $ASDF_DATA_DIR/version.txt ~/.asdfrc",
        secrets=".git/config",
        version_files=".tool-versions",
        variables="ASDF_*_VERSION",
    ),
    Toolchain(
        "Ruby",
        places={"RBENV_ROOT": "~/.rbenv"},
        installs="$RBENV_ROOT/bin $RBENV_ROOT/libexec $RBENV_ROOT/rbenv.d $RBENV_ROOT/shims $RBENV_ROOT/version"
        " $RBENV_ROOT/versions/* ~/.rvm/rubies/* ~/.rvm/gems /var/lib/gems",
        markers="lib/ruby/[0-9]* specifications/*.gemspec",
        parts="extensions gems specifications",
        read_only_caches="~/.gem/ruby $XDG_DATA_HOME/gem/ruby",
        caches="~/.bundle/cache",
        settings={"~/.gemrc": yaml(":sources"), "~/.bundle/config": yaml("BUNDLE_MIRROR__.*")},
        version_files=".ruby-version",
        variables="RBENV_VERSION GEM_HOME GEM_PATH",
        clients=(Client("gem", "Gemfile", "gem sources; grep ^source Gemfile; cd /tmp; gem fetch rake >&2"),),
    ),
    Toolchain(
        "C and C++",
        markers="lib/gcc lib/clang share/cmake-*/Modules",
        parts="*-linux-* *-none-* *-elf",
        variables="CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH"
        " CMAKE_PREFIX_PATH CMAKE_GENERATOR",
    ),
    Toolchain("Homebrew", markers="Cellar", parts="Cellar opt", is_checkout=True),
)
