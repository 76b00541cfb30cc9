"""An editor, made of the official client of the Agent Client Protocol."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

import acp
from acp import schema

from .household import BINARY


def run(work: Coroutine[Any, Any, Any]) -> Any:
    """In a thread of its own, as Playwright keeps this one's event loop once a test has used it."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(asyncio.run, work).result()


class Editor:
    def __init__(self) -> None:
        self.updates: list[Any] = []
        self.permissions: list[Any] = []
        self.choices: list[str | None] = []
        """The kind of option to choose at each request, or `cancelled`. `None` never answers."""
        self.forms: list[Any] = []
        self.filled: dict[str, Any] = {}

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        self.updates.append(update)

    async def request_permission(self, tool_call: Any, options: list[Any], **_: Any) -> Any:
        self.permissions.append(tool_call)
        if not (kind := self.choices.pop(0)):
            await asyncio.Future()
        if kind == "cancelled":
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome=kind))
        (chosen,) = [option.option_id for option in options if option.kind == kind]
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_elicitation(self, message: str, mode: Any, **_: Any) -> Any:
        self.forms.append(mode.requested_schema)
        return schema.AcceptElicitationResponse(action="accept", content=self.filled)

    def seen(self, kind: str) -> list[Any]:
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind: str = "agent_message") -> str:
        return "".join(update.content.text for update in self.seen(f"{kind}_chunk"))

    async def until(self, found: Callable[[], Any]) -> Any:
        async with asyncio.timeout(60):
            while not (value := found()):
                await asyncio.sleep(0.02)
        return value


@asynccontextmanager
async def open_editor(
    env: dict[str, str], *flags: str, **capabilities: Any
) -> AsyncIterator[tuple[Editor, Any]]:
    editor = Editor()
    started = acp.spawn_agent_process(
        editor, BINARY, "acp", *flags, env=env, use_unstable_protocol=True
    )
    async with asyncio.timeout(120), started as (agent, process):
        reply = await agent.initialize(
            acp.PROTOCOL_VERSION, schema.ClientCapabilities(**capabilities)
        )
        assert reply.protocol_version == 1 and reply.agent_capabilities.load_session
        yield editor, agent
    assert process.returncode == 0
