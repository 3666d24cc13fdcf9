"""Decide where a model's requests go, and with which key. This imports no client, so it is quick."""

import ipaddress
import os
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from augments.core.errors import ConfigError, install_command
from augments.models.spec import ModelSpec

OWN_SERVER = "(for a model on your own server, give its base_url)"
_BARE_NAME = " (a name with no provider goes to OpenAI; else write anthropic/NAME or ollama/NAME, or give a base_url)"

Api = Literal["chat", "responses", "messages"]


class Provider(NamedTuple):
    api: Api = "chat"
    keys: tuple[str, ...] = ()
    """The variables that may hold its key. With none, it needs no key, or its client finds one."""
    needs: tuple[str, str] | None = ("any_llm", "any-llm")
    """Modules, and the extra that installs them. None for a provider that OpenAI's own client reaches."""
    url: str | None = None
    url_variable: str = ""
    local: bool = False
    redirect: str = ""
    """A variable that points the provider's client to another URL."""


_ANTHROPIC, _GOOGLE = ("any_llm anthropic", "any-llm"), ("any_llm google google.genai", "any-llm")
_PROVIDERS = {
    "openai": Provider("responses", ("OPENAI_API_KEY",), None),
    "azureopenai": Provider(
        "responses", ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), None, url_variable="AZURE_OPENAI_ENDPOINT"
    ),
    "openrouter": Provider(
        "chat", ("OPENROUTER_API_KEY",), None, "https://openrouter.ai/api/v1", "OPENROUTER_API_BASE"
    ),
    "ollama": Provider("chat", (), None, "http://localhost:11434/v1", local=True),
    "anthropic": Provider("messages", ("ANTHROPIC_API_KEY",), _ANTHROPIC),
    "vertexaianthropic": Provider("messages", (), _ANTHROPIC, redirect="ANTHROPIC_VERTEX_BASE_URL"),
    "azureanthropic": Provider("messages", (), _ANTHROPIC),
    "bedrock": Provider(needs=("any_llm anthropic boto3", "bedrock"), redirect="AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    "gemini": Provider("chat", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), _GOOGLE),
    "vertexai": Provider(needs=_GOOGLE),
    "sagemaker": Provider(needs=("any_llm boto3", "bedrock")),
    **dict.fromkeys(("llamacpp", "llamafile", "lmstudio", "vllm"), Provider(local=True)),
}
"""Any other name is passed to any-llm."""


@dataclass(frozen=True)
class Endpoint:
    provider: str
    """`openai` for every server that speaks its protocol, unless the user names another."""
    model: str
    base_url: str | None
    """None for the client's default, which the user's variables may change."""
    api: Api
    api_key: str | None = field(repr=False)
    """None lets the provider's client find the key. It is never None with a `base_url`."""
    hosted: bool
    """True for the provider's own service. The machine then has internet access."""

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def about(self) -> Provider:
        return _PROVIDERS.get(self.provider, Provider())

    @property
    def on_own_network(self) -> bool:
        host = urlsplit(self.base_url or "").hostname or ""
        try:
            return not ipaddress.ip_address(host).is_global
        except ValueError:
            return bool(host) and ("." not in host or host.endswith((".local", ".lan", ".internal", ".localhost")))


def resolve(model: str | ModelSpec) -> Endpoint:
    """A missing extra or key is a `ConfigError`."""
    spec = ModelSpec(name=model) if isinstance(model, str) else model
    provider, name = spec.provider or "openai", spec.name
    if spec.base_url is None and spec.provider is None and "/" in name:
        provider, name = name.split("/", 1)
    elif spec.provider is None and urlsplit(spec.base_url or "").port == 11434:
        provider = "ollama"
    provider = "vertexaianthropic" if provider == "vertexai" and name.startswith("claude") else provider
    about = _PROVIDERS.get(provider, Provider())
    if about.needs and not all(map(find_spec, about.needs[0].split())):
        meant = get_close_matches(provider, _PROVIDERS, n=1, cutoff=0.8) if provider not in _PROVIDERS else []
        advice = f"(did you mean {meant[0]!r}?)" if meant else OWN_SERVER
        command = install_command(f"augments[{about.needs[1]}]")
        raise ConfigError(f"the provider {provider!r} {advice} needs an extra: {command}")
    key, url = _key(spec, about), spec.base_url or os.environ.get(about.url_variable) or about.url
    if provider == "azureopenai":
        if url is None:
            raise ConfigError(f"{spec.name} needs the address of your Azure resource: set {about.url_variable}")
        url = url.rstrip("/").removesuffix("/v1").removesuffix("/openai") + "/openai/v1"
    redirects = [f"{provider.upper()}_BASE_URL", f"{provider.upper()}_API_BASE", about.redirect]
    redirected = any(variable in os.environ for variable in redirects)
    api: Api = "chat" if provider == "openai" and url else about.api
    if api == "messages" or (provider == "bedrock" and "anthropic." in name):
        api = "messages"
    elif spec.api:
        api = spec.api
    return Endpoint(provider, name, url, api, key, url == about.url and not (redirected or about.local))


def what_is_missing(model: object) -> str | None:
    """The extra or the key that a model needs, if it is missing."""
    try:
        if isinstance(model, str | ModelSpec) and (endpoint := resolve(model)).provider not in _PROVIDERS:
            import_module("augments.models.wires.any_llm").create(endpoint)  # slow, but only any-llm can tell
    except ConfigError as error:
        return str(error)
    return None


def ambient_headers(variable: str) -> list[str]:
    """Return the names of the headers in this variable, which a vendor's client would send to any server."""
    return [name for line in os.environ.get(variable, "").splitlines() if (name := line.partition(":")[0].strip())]


def missing_key(variable: str, model: str, advice: str = "") -> ConfigError:
    return ConfigError(f"{model} needs an API key: set {variable}{advice}")


def _key(spec: ModelSpec, about: Provider) -> str | None:
    """Find the API key. A `base_url` gets a key only from `api_key_env`."""
    variables = (spec.api_key_env,) if spec.api_key_env else () if spec.base_url else about.keys
    if not variables:
        return "none" if spec.base_url or about.url else None
    variable = next((name for name in variables if os.environ.get(name, "").strip()), None)
    if variable is None:
        is_bare = not (spec.provider or spec.api_key_env or "/" in spec.name)
        raise missing_key(variables[0], spec.name, _BARE_NAME if is_bare else "")
    if not ((key := os.environ[variable].strip()).isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that no API key has; copy the key again")
    return key
