"""The other gateways, each at the fastest settings that it documents, and with telemetry off."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from provider import MODELS
from proxies import KEY, MEMORY, Running, Server, free_port, gateway, launch, models_of, vendor

# OpenAI's format on both sides, Anthropic's on both sides, or OpenAI's to an Anthropic provider.
Kind = Literal["chat", "messages", "translated"]

# Its wheel holds the gateway as a library, and no program.
TENSORZERO = """
import pathlib, signal, urllib.parse
from tensorzero.tensorzero import _start_http_gateway as start
server = start(
    config_file="config", clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
pathlib.Path("port").write_text(str(urllib.parse.urlsplit(server.base_url).port))
signal.pause()
"""


def crabllm(program: Path, upstream: Server) -> Running:
    return gateway(program, upstream, MEMORY, has_catalogue=False)


def router(command: list[str | Path], upstream: Server) -> Running:
    """smg and vllm-router share an ancestor, and so these options."""
    port = free_port()
    options = f"""
        --host 127.0.0.1 --port {port} --worker-urls {upstream.origin} --policy round_robin
        --prometheus-host 127.0.0.1 --prometheus-port {free_port()} --log-level error
        --worker-startup-check-interval 1 --disable-retries --disable-circuit-breaker"""
    return launch([*command, *options.split()], port)


def smg(program: Path, upstream: Server) -> Running:
    options = """
        launch --history-backend none --max-concurrent-requests 0 --disable-health-check
        --disable-load-monitoring --disable-worker-overload-protection
        --disable-tokenizer-autoload"""
    return router([program, *options.split()], upstream)


def vllm_router(program: Path, upstream: Server) -> Running:
    return router([program], upstream)


def ferrogw(program: Path, upstream: Server) -> Running:
    port, kinds = free_port(), ["openai", "anthropic"]
    config = {
        "strategy": {"mode": "fallback"},
        "targets": [{"virtual_key": kind, "models": models_of(kind)} for kind in kinds],
    }
    variables = {
        "PORT": str(port),
        "GATEWAY_CONFIG": "config.json",
        "MASTER_KEY": KEY,
        "LOG_LEVEL": "error",
        "RATE_LIMIT_RPS": "0",
        "FERRO_MODEL_CATALOG_TIMEOUT": "0",
        "FERRO_MODEL_CATALOG_URL": f"{upstream.origin}/catalogue",
    }
    for kind in map(str.upper, kinds):
        variables |= {f"{kind}_API_KEY": "unused", f"{kind}_BASE_URL": f"{upstream.origin}/v1"}
    return launch([program, "serve"], port, json.dumps(config), variables, "config.json")


@contextmanager
def tensorzero(python: Path, upstream: Server) -> Iterator[Server]:
    config = """
        [gateway]
        observability.enabled = false
        disable_pseudonymous_usage_analytics = true"""
    for model in MODELS.values():
        config += f"""
            [models."{model}"]
            routing = ["mock"]
            [models."{model}".providers.mock]
            type = "{vendor(model)}"
            model_name = "{model}"
            api_base = "{upstream.origin}/v1/"
            api_key_location = "env::PROVIDER_KEY"
        """
    variables = {"PROVIDER_KEY": "unused", "RUST_LOG": "error"}
    with launch([python, "-c", TENSORZERO], None, config, variables) as server:
        yield replace(server, path_prefix="/openai", model_prefix="tensorzero::model_name::")


def litellm(program: Path, upstream: Server) -> Running:
    port = free_port()
    bases = {"openai": f"{upstream.origin}/v1", "anthropic": upstream.origin}
    config = {
        "model_list": [
            {
                "model_name": model,
                "litellm_params": {"model": f"{kind}/{model}", "api_base": base, "api_key": "none"},
            }
            for kind, base in bases.items()
            for model in models_of(kind)
        ],
        "general_settings": {"master_key": KEY},
    }
    variables = {
        "LITELLM_RUST_FIRST": "true",
        "LITELLM_RUST": "true",
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "RUST_LOG": "error",
        # Under `litellm_settings`, this would hand every request to Python.
        "LITELLM_TELEMETRY": "False",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    }
    options = f"--config config.yaml --host 127.0.0.1 --port {port}".split()
    return launch([program, *options], port, json.dumps(config), variables, "config.yaml")


@dataclass(frozen=True)
class Peer:
    name: str
    # Inside the folder of peers.
    program: str
    start: Callable[[Path, Server], Running]
    features: str
    lacks: tuple[Kind, ...] = ()


PEERS = [
    Peer("smg", "smg/bin/smg", smg, "metrics", ("translated",)),
    Peer("vllm-router", "vllm-router/bin/vllm-router", vllm_router, "metrics", ("translated",)),
    Peer("ferrogw", "ferrogw/bin/ferrogw", ferrogw, "a master key, prices, metrics", ("messages",)),
    Peer("TensorZero", "tensorzero/bin/python", tensorzero, "nothing optional", ("messages",)),
    Peer(
        "LiteLLM",
        "litellm/bin/litellm",
        litellm,
        "a master key, prices. Its Rust gateway serves Anthropic's format, and Python the rest",
    ),
    Peer("crabllm", "bin/crabllm", crabllm, "a key, a rate limit, usage and a budget, in memory"),
]
