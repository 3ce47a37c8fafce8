"""Starts workers for contenders, from one parent wherever interpreter and environment allow."""

from collections.abc import Iterable

from speedstats.measure.process import Parent, Worker
from speedstats.suite.schema import Contender, Suite
from speedstats_models.contract.job import NETS

Home = tuple[str | None, frozenset[tuple[str, str]]]


class Pool:
    def __init__(self, suite: Suite, variables: dict[str, str]) -> None:
        self._suite, self._variables = suite, variables
        self._parents: dict[Home, Parent] = {}

    def start(self, contender: Contender) -> Worker:
        home = _home(contender)
        if home in self._parents and not self._parents[home].alive:
            self._parents.pop(home).close()
        if home not in self._parents:
            needs = (name for each in self._suite.contenders if _home(each) == home for name in _imports(each))
            self._parents[home] = Parent(
                contender.python,
                self._variables | contender.env,
                dict.fromkeys([*self._suite.preload, *needs]),
                self._suite.start_timeout,
            )
        return self._parents[home].fork()

    def new_replicate(self, contenders: Iterable[Contender]) -> None:
        """A parent's own speed cancels only between its own workers. Otherwise it must be drawn afresh."""
        if len(set(map(_home, contenders))) > 1:
            self.close()

    def close(self) -> None:
        while self._parents:
            self._parents.popitem()[1].close()


def _home(contender: Contender) -> Home:
    return contender.python, frozenset(contender.env.items())


def _imports(contender: Contender) -> list[str]:
    """What is slow to import and starts no threads. Every torch optimizer imports `torch._dynamo`."""
    if not contender.model or contender.framework != "torch":
        return []
    from_torchvision = contender.model.startswith("torchvision:") or (
        contender.model in NETS and contender.ops == "stock"
    )
    return ["torch", "torch._dynamo", *(["torchvision"] if from_torchvision else [])]
