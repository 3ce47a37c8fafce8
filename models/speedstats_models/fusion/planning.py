"""Decides, module by module, what a rewritten `forward` is and when it holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, fx, nn

from speedstats_models.fusion import source
from speedstats_models.fusion.assumptions import Assumption, assume
from speedstats_models.fusion.norms import is_customized, is_norm, is_norm_act, original_class
from speedstats_models.fusion.patterns import Rewriter
from speedstats_models.fusion.tracing import Trace, UntraceableError

# They fail, or mean something else, on a channels-last tensor. Only the first two can be rewritten.
_VIEWS = frozenset({"view", "view_as"})
_RAW_LAYOUT = frozenset({"as_strided", "data_ptr", "view_as_complex", "untyped_storage"})


class Held(NamedTuple):
    """The `self` of a traced forward."""

    module: nn.Module


class Plan(NamedTuple):
    forward: Callable[..., Any]
    arity: int
    kind: type
    assumptions: tuple[Assumption, ...]

    def fits(self, module: nn.Module, args: tuple[Any, ...]) -> bool:
        if len(args) != self.arity or not all(isinstance(arg, self.kind) for arg in args):
            return False
        return all(assumption.holds(module) for assumption in self.assumptions)


class Analysis(NamedTuple):
    plans: tuple[Plan, ...] = ()
    patterns: tuple[tuple[nn.Module, str], ...] = ()
    ends_in_norm: bool = False
    any_layout: bool = True
    refusal: str | None = None


class Planner:
    """Traces as little as it can: one module's own code, and that of the children whose output is a BatchNorm's."""

    def __init__(self) -> None:
        self._analyses: dict[nn.Module, Analysis] = {}

    def analyse(self, module: nn.Module) -> Analysis:
        if module not in self._analyses:
            self._analyses[module] = self._analyse(module)
        return self._analyses[module]

    def _is_open(self, module: nn.Module) -> bool:
        return is_norm(module) or (not is_customized(module) and self.analyse(module).ends_in_norm)

    def _analyse(self, module: nn.Module) -> Analysis:
        names = source.read(original_class(module)).names
        portable = names.isdisjoint(_RAW_LAYOUT)
        views = not names.isdisjoint(_VIEWS)
        callable_ = original_class(module).forward is not nn.Module.forward
        if not callable_ or not (views or is_norm_act(module) or any(map(self._is_open, _called_children(module)))):
            return Analysis(any_layout=portable)
        modes = [(part, part.training) for part in module.modules()]
        try:
            traces = []
            for training in (True, False):
                for part, _ in modes:
                    part.training = training
                first = Trace(module, Tensor, self._is_open)
                traces.append(self._finish(module, first))
                if first.asked_for_kind:
                    traces.append(self._finish(module, Trace(module, list, self._is_open)))
        except UntraceableError as error:
            return Analysis(any_layout=portable and not views, refusal=str(error))
        finally:
            for part, training in modes:
                part.training = training
        patterns = tuple(pattern for trace in traces for pattern in trace.patterns)
        return Analysis(
            tuple(plan for trace in traces for plan in trace.plans) if patterns or views else (),
            patterns,
            any(trace.ends_in_norm for trace in traces),
            portable and all(trace.any_layout for trace in traces),
        )

    def _finish(self, module: nn.Module, trace: Trace) -> Analysis:
        rewriter = Rewriter(trace.graph, trace.root.get_submodule)
        rewriter.fuse_norms()
        any_layout = rewriter.free_views()
        patterns = rewriter.patterns | {norm: "bn" for norm in rewriter.alone if is_norm_act(norm)}
        replaced = {*trace.inlined, *rewriter.absorbed, *rewriter.patterns, *rewriter.alone}
        assumptions = tuple(
            assume(name, part, entered=part in trace.inlined)
            for name, part in module.named_modules(remove_duplicate=False)
            if part in replaced
        )
        plan = Plan(_compiled(trace.graph), trace.arity, trace.kind, assumptions)
        return Analysis((plan,), tuple(patterns.items()), rewriter.ends_in_norm(), any_layout)


def _called_children(module: nn.Module) -> list[nn.Module]:
    """With those inside containers that have no forward of their own."""
    containers = (nn.ModuleList, nn.ModuleDict)
    return [
        called
        for child in module.children()
        for called in (_called_children(child) if type(child) in containers else [child])
    ]


def _compiled(graph: fx.Graph) -> Callable[..., Any]:
    """As `fx.GraphModule` does it, but the function takes any module of the same structure."""
    code = graph.python_code("self")
    namespace = dict(code.globals)
    exec(compile(code.src, "<fused forward>", "exec"), namespace)
    forward: Callable[..., Any] = namespace["forward"]
    return forward
