"""Choosing among Anthropic's API and the cloud platforms, by Claude Code's variables or by a given client."""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

from turnlog.events.errors import ConfigError
from turnlog.events.models import NEWEST, model_id


class Cloud(NamedTuple):
    client: str  # the SDK's class
    module: str = ""  # what its own authentication imports
    extra: str = ""  # the extra that installs it


CLOUDS = {
    "bedrock": Cloud("AnthropicBedrock", "botocore", "bedrock"),
    "mantle": Cloud("AnthropicBedrockMantle", "botocore", "bedrock"),
    "vertex": Cloud("AnthropicVertex", "google.auth", "vertex"),
    "foundry": Cloud("AnthropicFoundry"),
}
_BY_CLASS = {cloud.client: name for name, cloud in CLOUDS.items()} | {
    "AnthropicAWS": "anthropic_aws",
    "AnthropicGoogleCloud": "anthropic_google_cloud",
    "Anthropic": "anthropic",
}
_AWS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
_GOOGLE = ("GOOGLE_APPLICATION_CREDENTIALS",)
_AZURE = (
    *("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "AZURE_PASSWORD"),
    *("AZURE_FEDERATED_TOKEN_FILE", "IDENTITY_HEADER", "MSI_SECRET"),
)
# The variables with which each platform's own library signs in.
CREDENTIAL_VARIABLES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("bedrock", "mantle", "anthropic_aws"), _AWS),
    **dict.fromkeys(("vertex", "anthropic_google_cloud"), _GOOGLE),
    "foundry": _AZURE,
}
_SWITCH = re.compile(r"CLAUDE_CODE_USE_(BEDROCK|MANTLE|VERTEX|FOUNDRY|GATEWAY|ANTHROPIC_\w+)")
_GEOGRAPHIES = {"us-gov-": "us-gov", "us-": "us", "eu-": "eu", "ap-": "apac"}  # of Bedrock's inference profiles


def is_on(value: str) -> bool:
    return value.strip().lower() not in ("", "0", "false", "no", "off")


def switch(platform: str) -> str:
    return f"CLAUDE_CODE_USE_{platform.upper()}"


def named_in(variables: Mapping[str, str]) -> str:
    """Returns the platform that the variables switch on, or "" if they name none."""
    named = sorted(on[1].lower() for name in variables if (on := _SWITCH.fullmatch(name)) and is_on(variables[name]))
    if len(named) > 1:
        raise ConfigError(f"{' and '.join(map(switch, named))} are set together: choose one platform")
    return named[0] if named else ""


def of(client: object) -> str:
    """Returns the platform that a given client speaks to or, with no client, the one that the environment names."""
    if client is None:
        return named_in(os.environ) or "anthropic"
    for kind in type(client).__mro__:
        if kind.__module__.startswith("anthropic") and (name := _BY_CLASS.get(kind.__name__.removeprefix("Async"))):
            return name
    raise ConfigError(
        f"client must be a client of the anthropic SDK, not {type(client).__module__}.{type(client).__qualname__}. "
        "For another model, point ANTHROPIC_BASE_URL at a server that speaks the Messages API, such as llama.cpp, "
        "vLLM, Ollama or LiteLLM"
    )


def aliases(platform: str, client: object) -> dict[str, str]:
    """Returns each family's model, as ANTHROPIC_DEFAULT_*_MODEL pins it or else as the platform names the newest."""
    prefix = "anthropic." if platform == "mantle" else ""
    if platform == "bedrock":
        region = getattr(client, "aws_region", None) or _aws_region()
        prefix = next((name for start, name in _GEOGRAPHIES.items() if region.startswith(start)), "global")
        prefix += ".anthropic."
    newest = {family: prefix + model for family, model in NEWEST.items()}
    return newest | {family: model_id(model, newest) for family, model in pinned_in(os.environ).items()}


def pinned_in(variables: Mapping[str, str]) -> dict[str, str]:
    named = {family: variables.get(f"ANTHROPIC_DEFAULT_{family.upper()}_MODEL", "").strip() for family in NEWEST}
    return {family: model for family, model in named.items() if model}


def make_client(platform: str, http_client: Any) -> Any:
    """Builds the SDK's async client for a platform. The SDK reads that platform's own variables."""
    import anthropic

    if platform == "anthropic":
        return anthropic.AsyncAnthropic(http_client=http_client)
    if platform not in CLOUDS:
        raise ConfigError(f"turnlog does not act on {switch(platform)}: unset it, or give the engine a client=")
    cloud, options = CLOUDS[platform], dict[str, Any]()
    if is_on(_variable(f"CLAUDE_CODE_SKIP_{platform.upper()}_AUTH")):
        # A gateway authenticates to the cloud. Any token keeps the SDK from looking for the cloud's credentials.
        options["access_token" if platform == "vertex" else "api_key"] = _variable("ANTHROPIC_AUTH_TOKEN") or "none"
    elif cloud.module and not _is_installed(cloud.module):
        raise ConfigError(f"{switch(platform)} needs turnlog's extra [{cloud.extra}], which is not installed")
    if platform == "bedrock":
        options["aws_region"] = _aws_region()
    if platform == "vertex" and not _variable("ANTHROPIC_VERTEX_PROJECT_ID"):
        raise ConfigError(f"{switch(platform)} needs ANTHROPIC_VERTEX_PROJECT_ID")
    try:
        return getattr(anthropic, f"Async{cloud.client}")(http_client=http_client, **options)
    except (ValueError, anthropic.AnthropicError) as error:
        raise ConfigError(f"{switch(platform)} is set, but its client cannot be made: {error}") from None


def _aws_region() -> str:
    """The region decides which model ids are used, and so where prompts may be processed. It is never guessed."""
    if region := _variable("AWS_REGION") or _variable("AWS_DEFAULT_REGION"):
        return region
    raise ConfigError(f"{switch('bedrock')} needs AWS_REGION")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent package is missing
        return False
