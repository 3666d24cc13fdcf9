"""Write a live run's events: redact each, store it, and pass it to the listeners."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

from augments.core.errors import CapabilityError, StateError
from augments.core.events import LOGGED, STREAMED_ONLY, Event, RunFinished, RunResumed, RunStarted, ToolStarted, Usage
from augments.core.state_dir import identity
from augments.core.tasks import on_thread
from augments.policy.redaction import Redactor
from augments.runner.storage.log import RunLog, current_folder

Listener = Callable[[Event], None]


def mask_key() -> str:
    """With this key a secret gets the same mask in every run of this state folder."""
    return identity("mask-key-v1")


class EventLog:
    """`listeners` get each stored event, in order. `stream` gets those too, and the events that are not stored."""

    def __init__(self, stored: RunLog, redactor: Redactor, listeners: Sequence[Listener], stream: Listener | None):
        self.stored, self.run_id, self.redactor = stored, stored.run_id, redactor
        self._listeners, self._stream = list(listeners), stream
        self.finished = False
        """Whether this process has logged the run's end, and the run has not been resumed since."""
        self._synced = False

    @property
    def is_streamed(self) -> bool:
        return self._stream is not None

    async def start(self, event: RunStarted) -> None:
        """Log the first event. With a task, sync it before listeners get it: a parent's log may refer to it."""
        self.stored.append(redacted := self._redact(event))
        if event.input:
            await self.sync()
        self._notify(redacted)

    @asynccontextmanager
    async def without_task(
        self, agent: str, usage: Callable[[], Usage], command: Sequence[str] = ()
    ) -> AsyncIterator[None]:
        """Log the start and the end of a run in which no model works."""
        started = RunStarted(run_id=self.run_id, agent=agent, input=[], folder=current_folder(), command=list(command))
        await self.start(started)
        with self.on_failure(usage):
            yield
        self.emit(RunFinished(status="completed", usage=usage()))

    @contextmanager
    def on_failure(self, usage: Callable[[], Usage]) -> Iterator[None]:
        """If the block raises, log the end of the run, and add the run's id to the error."""
        try:
            yield
        except BaseException as error:
            with suppress(AttributeError):  # some errors are frozen
                error.run_id = self.run_id  # type: ignore[attr-defined]
                error.add_note(f"run {self.run_id}")
            with suppress(StateError):
                if not self.finished and isinstance(error, Exception):
                    self.emit(RunFinished(status="failed", reason=str(error) or repr(error), usage=usage()))
                elif not self.finished:
                    self.emit(RunFinished(status="cancelled", usage=usage()))
            raise

    def emit(self, event: Event) -> None:
        if type(event) in LOGGED:
            self._append(self._redact(event))
        elif not isinstance(event, STREAMED_ONLY):  # the log could not be read back
            raise CapabilityError(f"a run's log cannot hold a {type(event).__name__}; emit a Notice")
        elif self._stream:
            self._stream(event)

    async def emit_large(self, event: Event) -> None:
        """`emit`, with the redaction on a thread."""
        self._append(await on_thread(self._redact, event))

    def follow(self, listener: Listener) -> None:
        for event in self.stored.events():
            listener(event)
        self._listeners.append(listener)

    async def sync(self) -> None:
        """Wait until the events so far are on disk."""
        await on_thread(self.stored.sync, not self._synced)
        self._synced = True

    async def aclose(self) -> None:
        if self.stored.file.exists():
            await self.sync()

    def _append(self, redacted: Event) -> None:
        self.stored.append(redacted)
        if isinstance(redacted, RunFinished | RunResumed):
            self.finished = isinstance(redacted, RunFinished)
        self._notify(redacted)

    def _notify(self, redacted: Event) -> None:
        for listener in filter(None, [*self._listeners, self._stream]):
            listener(redacted)

    def _redact(self, event: Event) -> Event:
        fields = {name: value for name, value in event if name != "type" and isinstance(value, str | list | dict)}
        clean, found = self.redactor.value(fields)
        altered = {"redacted": True} if isinstance(event, ToolStarted) else {}
        return event.model_copy(update=clean | altered) if found else event
