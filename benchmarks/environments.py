"""Who takes part, and the interpreter and variables that each one runs with."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import MODELS, Workload

ROOT = Path(__file__).parents[1]
CACHE = Path.home() / ".cache/agentloop/bench"
QUIET = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
PACKAGES = {
    "agno": "agno[sqlite,postgres] psycopg[binary] anthropic openai",
    "pydantic-ai": "pydantic-ai-slim[anthropic,openai]",
    "pydantic-ai-harness": "pydantic-ai-harness pydantic-ai-slim[anthropic,openai] asyncpg",
    "openai-agents": "openai-agents[sqlalchemy]",
    "langchain": "langchain langchain-anthropic langchain-openai langgraph-checkpoint-sqlite "
    "langgraph-checkpoint-postgres psycopg[binary,pool]",
}


@dataclass(frozen=True)
class Contestant:
    imports: str
    wires: tuple[str, ...] = tuple(MODELS)
    stores: bool = True


CONTESTANTS = {
    "agentloop": Contestant("from agentloop import Agent"),
    "agno": Contestant("from agno.agent import Agent"),
    "pydantic-ai": Contestant("from pydantic_ai import Agent"),
    # It reaches Messages only through another project's adapter.
    "openai-agents": Contestant("from agents import Agent", wires=("responses", "chat")),
    "langchain": Contestant("from langchain.agents import create_agent"),
    "bare": Contestant("from openai import AsyncOpenAI", stores=False),
    "duties": Contestant("import aiohttp, openai, structlog"),
    "floor": Contestant("import aiohttp", stores=False),
}


def takes_part(name: str, wire: str, workload: Workload) -> bool:
    return wire in CONTESTANTS[name].wires and (CONTESTANTS[name].stores or not workload.store)


def environment_of(name: str, workload: Workload) -> str:
    """pydantic-ai's step store is in a package that can hold its version back, so that has a place of its own."""
    return "pydantic-ai-harness" if name == "pydantic-ai" and workload.store else name


def python(environment: str) -> str:
    """agentloop and the bare loop use this interpreter. A peer's is made on first use, with the newest releases."""
    if environment not in PACKAGES:
        return sys.executable
    home = CACHE / f"{environment}-{sys.implementation.cache_tag}"
    interpreter, stamp = str(home / "bin/python"), home / "installed"
    wanted = f"{PACKAGES[environment]} openai[aiohttp]"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {environment} in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", "--no-compile", *wanted.split()], check=True)
        stamp.write_text(wanted)
    return interpreter


def versions(environment: str) -> dict[str, str]:
    code = "import importlib.metadata as m, json; print(json.dumps({d.name: d.version for d in m.distributions()}))"
    return dict(sorted(json.loads(subprocess.check_output([python(environment), "-c", code])).items()))


def variables(url: str) -> dict[str, str]:
    """Nothing is inherited, so no real key, proxy or tracing setting gets in."""
    keys = {"ANTHROPIC_API_KEY": "dummy", "OPENAI_API_KEY": "dummy"}
    return QUIET | keys | {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": url}
