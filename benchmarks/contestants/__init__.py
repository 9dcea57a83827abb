"""A module for each contestant. Its async `build(setup)` makes one agent, and returns two functions that share it.

`run(prompt, conversation)` gives the answer, and `stream(prompt, conversation)` yields its text as it comes.
The peers keep no store unless the workload is about storage, as that is their cheapest form.
"""

from dataclasses import dataclass

from benchmarks.workloads import MODELS, TOOLS, book_repair

CONNECTIONS = 8  # to PostgreSQL, for each of them


@dataclass(frozen=True)
class Setup:
    wire: str
    steps: int
    database: str | None  # a file's path, or PostgreSQL's URL
    aiohttp: bool
    writes: bool
    logs: bool = True

    @property
    def on_postgres(self) -> bool:
        return str(self.database).startswith("postgresql://")

    @property
    def tools(self) -> list:
        return [*TOOLS, book_repair] if self.writes else TOOLS

    @property
    def model(self) -> str:
        return MODELS[self.wire]

    def http_client(self):
        """None leaves the transport to the peer."""
        return self._sdk().DefaultAioHttpClient() if self.aiohttp else None

    def client(self):
        """The SDK's own client, which finds the key and the URL in the environment."""
        kind = self._sdk().AsyncAnthropic if self.wire == "messages" else self._sdk().AsyncOpenAI
        return kind(http_client=self.http_client())

    def _sdk(self):
        return __import__("anthropic" if self.wire == "messages" else "openai")
