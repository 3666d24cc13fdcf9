"""The input line of a chat. It stays at the bottom of the terminal while the agent's output scrolls above it."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from select import select
from textwrap import fill

from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.patch_stdout import patch_stdout

from augments.cli.display.terminal import console, say
from augments.core.state_dir import state_folder
from augments.core.tasks import cancel_and_wait
from augments.core.text import encodable
from augments.policy.redaction import redact_text


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        super().store_string(encodable(redact_text(string).value))


class LineEditor:
    def __init__(self, commands: Sequence[str], status: Callable[[], list[str]], interrupt: Callable[[], bool]) -> None:
        """`status` returns the lines to show above the input. `interrupt` returns True if it stopped any work."""
        self._commands, self._status, self._interrupt = commands, status, interrupt
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self._question: tuple[str, asyncio.Future[str]] | None = None
        keys = KeyBindings()
        keys.add("enter")(self._on_enter)
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        keys.add("tab")(self._on_tab)
        keys.add("c-c")(self._on_ctrl_c)
        self._session: PromptSession[str] = PromptSession(
            self._prompt,
            multiline=True,
            key_bindings=keys,
            history=_History(state_folder("chat") / "history"),
            erase_when_done=True,
            enable_suspend=True,
            refresh_interval=0.1,
        )

    @asynccontextmanager
    async def shown(self) -> AsyncIterator[None]:
        with patch_stdout(raw=True):
            editing = asyncio.create_task(self._session.prompt_async(handle_sigint=False, set_exception_handler=False))
            editing.add_done_callback(lambda _: self._lines.put_nowait("/exit"))  # by Ctrl-D, or a closed terminal
            try:
                yield
            finally:
                await cancel_and_wait([editing])

    async def read(self) -> str:
        return await self._lines.get()

    async def ask(self, question: str) -> str:
        """Read an answer. Text that the user was typing is put aside, and restored afterwards."""
        buffer, answer = self._session.default_buffer, asyncio.get_running_loop().create_future()
        draft, self._question = buffer.document, (question, answer)
        buffer.reset()
        try:
            return str(await answer)
        finally:
            self._question = None
            buffer.reset(draft)

    def _prompt(self) -> StyleAndTextTuples:
        if self._question:
            return [("fg:ansiyellow", fill(self._question[0], console().width - 1) + "\n"), ("bold", "? ")]
        return [*(("fg:ansibrightblack", f"{line}\n") for line in self._status()), ("bold", "you> ")]

    def _is_pasting(self) -> bool:
        """Detect a paste by pending input, for terminals that have no bracketed paste."""
        waiting = (press.key != Keys.CPRResponse for press in self._session.app.key_processor.input_queue)
        return any(waiting) or bool(select([sys.stdin], [], [], 0.01)[0])

    def _on_enter(self, event: KeyPressEvent) -> None:
        buffer, text = event.current_buffer, event.current_buffer.text.strip()
        if self._is_pasting():
            buffer.insert_text("\n")
        elif self._question and not self._question[1].done() and text.partition(" ")[0] not in self._commands:
            say(f"? {text}", "bold")
            self._question[1].set_result(text)
        elif text:
            say("you> " + text.replace("\n", "\n     "), "bold")
            self._lines.put_nowait(text)
            buffer.reset(append_to_history=True)

    def _on_tab(self, event: KeyPressEvent) -> None:
        typed = event.current_buffer.text
        if self._is_pasting() or not typed.startswith("/"):
            event.current_buffer.insert_text("\t")
        elif len(names := [name for name in self._commands if name.startswith(typed)]) == 1:
            event.current_buffer.insert_text(names[0].removeprefix(typed))

    def _on_ctrl_c(self, event: KeyPressEvent) -> None:
        if not self._interrupt():
            if not event.current_buffer.text:
                say("/exit or Ctrl-D leaves", "dim")
            event.current_buffer.reset()
