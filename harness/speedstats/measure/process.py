"""Worker processes, and the parents that they are forked from."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

from speedstats_models.contract.channel import Channel
from speedstats_models.contract.launch import module_command
from speedstats_reports.result import Verdict

_LAST_BYTES = 4000
_LAST_LINES = 20


class NotTimedError(Exception):
    """A contender gets no figure, and this is why."""

    def __init__(self, verdict: Verdict, reason: str) -> None:
        super().__init__(reason)
        self.verdict, self.reason = verdict, reason


class Parent:
    """A process in a session of its own: a Ctrl-C does not reach it, and it ends its workers when our line closes."""

    def __init__(self, python: str | None, variables: dict[str, str], preload: Iterable[str], timeout: float) -> None:
        self._timeout = timeout
        self._log = _new_log()
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        command = [*module_command("speedstats_models.worker.parent", python), str(theirs.fileno()), *preload]
        try:
            with theirs:
                self._process = subprocess.Popen(
                    command,
                    # Lets libraries ask whether there is a GPU without starting CUDA, which a fork would break.
                    env={**os.environ, "PYTORCH_NVML_BASED_CUDA_CHECK": "1", **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            ours.close()
            self._log.close()
            raise NotTimedError("error", f"cannot start {command[0]}: {error.strerror}") from None
        self._has_forked = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fork(self) -> "Worker":
        log = _new_log()
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                self._channel.send({"call": "fork"}, [theirs.fileno(), log.fileno()])
            pid = self._channel.receive(self._timeout)["value"]
        except (EOFError, OSError) as error:
            ours.close()
            log.close()
            self._kill()
            how = "timed out" if isinstance(error, TimeoutError) else _ending(self._process.returncode)
            raise NotTimedError("error", f"its interpreter {how} while starting{_last_output(self._log)}") from None
        self._has_forked = True
        return Worker(self, pid, Channel(ours), log)

    def reap(self, pid: int) -> int | None:
        """End a worker and all that it started. Returns its exit status, unless the parent itself has died."""
        try:
            self._channel.send({"call": "reap", "pid": pid})
            status: int = self._channel.receive(self._timeout)["value"]
        except (EOFError, OSError):
            _signal_group(pid, signal.SIGKILL)
            return None
        return status

    def close(self) -> None:
        self._channel.socket.close()
        if self._has_forked:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
        self._kill()
        self._log.close()

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()


class Worker:
    """Runs only inside `call`. In between it is stopped, so not even a background thread competes with another."""

    def __init__(self, parent: Parent, pid: int, channel: Channel, log: IO[bytes]) -> None:
        self._parent, self._pid, self._channel, self._log = parent, pid, channel, log

    def call(self, name: str, timeout: float, /, **arguments: Any) -> Any:
        """Call a method of the worker's `Session`. `timeout` counts from its last sign of life."""
        _signal_group(self._pid, signal.SIGCONT)
        try:
            self._channel.send({"call": name, **arguments})
            while "alive" in (answer := self._channel.receive(timeout)):
                pass
        except TimeoutError:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGUSR1)  # makes it print where it stands
            time.sleep(0.2)
            limit = "step_timeout" if name == "turn" else "start_timeout"
            reason = f"the worker timed out: no answer within the {limit} of {timeout:g} s{_last_output(self._log)}"
            self.close()
            raise NotTimedError("error", reason) from None
        except (EOFError, ConnectionError):
            output = _last_output(self._log)
            raise NotTimedError("error", f"the worker {_ending(self.close())} before it was done{output}") from None
        _signal_group(self._pid, signal.SIGSTOP)
        if "verdict" in answer:
            raise NotTimedError(answer["verdict"], answer["reason"])
        return answer["value"]

    def close(self) -> int | None:
        if self._log.closed:
            return None
        self._log.close()
        with self._channel.socket:
            return self._parent.reap(self._pid)


def _new_log() -> IO[bytes]:
    return tempfile.TemporaryFile("a+b", buffering=0)


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def _ending(status: int | None) -> str:
    if status is None:
        return "lost its parent process"
    if status >= 0:
        return f"exited with status {status}"
    cause = ", as happens when memory runs out," if status == -signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){cause}"


def _last_output(log: IO[bytes]) -> str:
    size = os.fstat(log.fileno()).st_size
    text = os.pread(log.fileno(), _LAST_BYTES, max(0, size - _LAST_BYTES)).decode(errors="replace")
    lines = text.strip().splitlines()[-_LAST_LINES:]
    return ". Its last output:\n" + "\n".join(lines) if lines else ""
