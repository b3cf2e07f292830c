"""The hosted providers that a model's name can begin with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from banyan.core.errors import UsageError
from banyan.network.endpoint import Endpoint

# "compatible" is Chat through our own client; the others go through pydantic-ai.
Wire = Literal["anthropic", "responses", "gemini", "chat", "converse", "compatible"]

LOCAL = "local"
CHATGPT = "chatgpt"
CLOUDS = ("bedrock", "vertex", "azure")
"""Their addresses depend on the client's account: see `clouds`."""


@dataclass(frozen=True, slots=True)
class ModelService:
    name: str
    wire: Wire
    url: str
    key_variables: tuple[str, ...]
    default_model: str | None = None
    url_variable: str | None = None
    """NAME_BASE_URL unless given."""
    price_list: str | None = None
    """Its id in genai-prices, where that is not its name."""
    model_prefixes: tuple[str, ...] = ("",)
    """Which entries of that list this API serves."""

    def key(self, env: Mapping[str, str]) -> str | None:
        return next((env[name] for name in self.key_variables if env.get(name, "").strip()), None)

    @property
    def address_variable(self) -> str:
        return self.url_variable or f"{self.name.upper().replace('-', '_')}_BASE_URL"

    def endpoint(self, env: Mapping[str, str]) -> Endpoint:
        key = self.key(env)
        if self.name == CHATGPT:  # Its variable holds the path of the sign-in, not a key.
            if key is None:
                raise UsageError("You are not signed in to a ChatGPT plan. Run: banyan login chatgpt")
            key = None
        elif key is None and self.key_variables:
            raise UsageError(
                f"No key for {self.name}. Set {self.key_variables[0]}, run `banyan login {self.name}`, "
                "or use --model local, which needs none."
            )
        return Endpoint.resolve(env.get(self.address_variable) or self.url, key, env)


# The first that has a key and a default model supplies the default.
_SERVICES = (
    ModelService(
        "anthropic", "anthropic", "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "claude-opus-5-5"
    ),
    ModelService(
        "openai",
        "responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "gpt-6.2-sol",
        model_prefixes=("gpt-4", "gpt-5", "gpt-6", "o3", "o4"),
    ),
    ModelService(
        CHATGPT,
        "responses",
        "https://api.openai.com/v1",
        ("BANYAN_CHATGPT_SIGN_IN",),
        "gpt-6.1-sol",
        price_list="openai",
        model_prefixes=("gpt-6",),
    ),
    ModelService(
        "google",
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-3.8-flash",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        model_prefixes=("gemini-",),
    ),
    ModelService(
        "openrouter",
        "chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-opus-5.5",
    ),
    ModelService("deepseek", "chat", "https://api.deepseek.com", ("DEEPSEEK_API_KEY",), "deepseek-v4-pro"),
    ModelService("moonshotai", "chat", "https://api.moonshot.ai/v1", ("MOONSHOTAI_API_KEY",), "kimi-k3"),
    ModelService("zai", "chat", "https://api.z.ai/api/paas/v4", ("ZAI_API_KEY",), "glm-5.3"),
    ModelService("xai", "compatible", "https://api.x.ai/v1", ("XAI_API_KEY",), "grok-4.7", price_list="x-ai"),
    ModelService(
        "mistral", "compatible", "https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), "mistral-large-latest"
    ),
    ModelService(
        "groq", "compatible", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "openai/gpt-oss-120b"
    ),
    ModelService("cerebras", "chat", "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), "gpt-oss-120b"),
    ModelService(
        "together", "chat", "https://api.together.xyz/v1", ("TOGETHER_API_KEY",), "openai/gpt-oss-120b"
    ),
    ModelService(
        "fireworks",
        "chat",
        "https://api.fireworks.ai/inference/v1",
        ("FIREWORKS_API_KEY",),
        "accounts/fireworks/models/gpt-oss-120b",
    ),
    ModelService(
        "alibaba",
        "chat",
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        ("ALIBABA_API_KEY", "DASHSCOPE_API_KEY"),
    ),
    ModelService("nebius", "chat", "https://api.studio.nebius.com/v1", ("NEBIUS_API_KEY",)),
    ModelService(
        "ovhcloud", "chat", "https://oai.endpoints.kepler.ai.cloud.ovh.net/v1", ("OVHCLOUD_API_KEY",)
    ),
    ModelService("sambanova", "chat", "https://api.sambanova.ai/v1", ("SAMBANOVA_API_KEY",)),
    ModelService("vercel", "chat", "https://ai-gateway.vercel.sh/v1", ("VERCEL_AI_GATEWAY_API_KEY",)),
    ModelService("ollama", "compatible", "http://localhost:11434/v1", ()),
    ModelService(
        "bedrock",
        "converse",
        "",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        price_list="aws",
        model_prefixes=(),
    ),
    ModelService("vertex", "gemini", "", (), price_list="google"),
    ModelService(
        "azure",
        "responses",
        "",
        ("AZURE_OPENAI_API_KEY",),
        url_variable="AZURE_OPENAI_ENDPOINT",
        model_prefixes=(),
    ),
)
SERVICES = {service.name: service for service in _SERVICES}
_ALIASES = {
    "gemini": "google",
    "moonshot": "moonshotai",
    "x-ai": "xai",
    "amazon-bedrock": "bedrock",
    "google-vertex": "vertex",
    "azure-openai-responses": "azure",
    "openai-chatgpt": CHATGPT,
    "openai-codex": CHATGPT,  # Only the name that Prime Agent has for the plan. The sign-in is our own.
    "vercel-ai-gateway": "vercel",
}

SERVER_KEY_VARIABLE = "BANYAN_API_KEY"
KEY_VARIABLES = frozenset(
    {name for service in _SERVICES for name in service.key_variables}
    | {SERVER_KEY_VARIABLE}
    # Banyan reads neither of these, but they are model keys all the same.
    | {"ANTHROPIC_AUTH_TOKEN", "CO_API_KEY"}
)


def server_endpoint(url: str, env: Mapping[str, str]) -> Endpoint:
    """A server that the user gives by its URL. It gets no provider's key."""
    return Endpoint.resolve(url, env.get(SERVER_KEY_VARIABLE), env)


def provider_name(provider: str) -> str:
    """A provider's own name, for any spelling of it."""
    return _ALIASES.get(provider.lower(), provider.lower())


def service_named(provider: str) -> ModelService | None:
    return SERVICES.get(provider_name(provider))


def selector(provider: str, model: str | None) -> str:
    """`PROVIDER:NAME` for this model, or for the provider's default one."""
    name = provider_name(provider)
    if name == LOCAL:
        return f"local:{model}" if model else name
    if not (model := model or (name in SERVICES and SERVICES[name].default_model) or None):
        raise UsageError(f"{provider} has no default model. Give one with --model; see `banyan models`.")
    return f"{name}:{model.removeprefix(f'{provider}:')}"


def split_selector(selector: str) -> tuple[str, str]:
    """The provider, in lower case, and the model's name."""
    prefix, *rest = re.split("[:/]", selector.strip(), maxsplit=1)
    return prefix.lower(), "".join(rest)


def default_model(env: Mapping[str, str]) -> str:
    for service in _SERVICES:
        if service.default_model and service.key(env):
            return f"{service.name}:{service.default_model}"
    return LOCAL


def variables_set(variable: str, env: Mapping[str, str]) -> list[str]:
    """Those that hold a key, of this variable and the others that its provider reads."""
    names = next((each.key_variables for each in _SERVICES if variable in each.key_variables), (variable,))
    return [name for name in names if env.get(name, "").strip()]


def with_keys(env: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    """`env`, and the stored keys of the providers for which it has none."""
    return {**env, **{name: key for name, key in stored.items() if not variables_set(name, env)}}
