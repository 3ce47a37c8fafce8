"""Rewrites of a traced step. They rely on `memory.label`, and keep its labels true."""

from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from speedstats_models.modes import memory
from speedstats_models.modes.lowering import LOWERINGS, op_name

_aten = torch.ops.aten
# An update of its own pays off from this many weights; fewer wait for the next.
_WORTH_A_LAUNCH = 4096
_PER_PARAMETER = slice(1, 7)  # the arguments of `speedstats::optimizer_step` that are lists with an entry a parameter


def drop_bookkeeping(graph: fx.Graph) -> None:
    """Remove profiler marks, and aliases, which only autograd tells apart. For that no op may reshape in place."""
    for node in reversed(graph.nodes):
        if node.target in (_aten.alias.default, _aten.detach.default):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)
        elif op_name(node).startswith("profiler::"):
            graph.erase_node(node)
        elif op_name(node) and torch.Tag.inplace_view in node.target.tags:
            twin = getattr(getattr(_aten, node.target._opname.rstrip("_"), None), node.target._overloadname, None)
            node.target = twin if twin is not None and twin.is_view else node.target
    first = next(node for node in graph.nodes if node.op != "placeholder").prev
    for node in graph.find_nodes(op="get_attr"):
        first.append(node)


def update_early(graph: fx.Graph) -> None:
    """Update each weight as soon as the step has no more use for its old value.

    Its gradient is then still in cache, and the memory serves the next one: all gradients never exist at once.
    """
    updates = [node for node in graph.nodes if op_name(node) == "speedstats::optimizer_step"]
    places = {node: index for index, node in enumerate(graph.nodes)}
    uses = memory.uses(graph)
    for whole in updates:
        args: list[Any] = list(whole.args)
        columns, settings = args[_PER_PARAMETER], args[_PER_PARAMETER.stop :]
        shared = [leaf for leaf in tree_leaves(settings) if isinstance(leaf, fx.Node)]
        ready = []
        for index in range(len(columns[0])):
            needed = shared + [column[index] for column in columns if column]
            others = (user for node in needed for user in uses[node.meta["memory"][0]] if user not in updates)
            ready.append(
                (max((user for user in others if places[user] < places[whole]), key=places.__getitem__), index)
            )
        ready.sort(key=lambda item: places[item[0]])
        batch: list[int] = []
        for last, index in ready:
            batch.append(index)
            if index == ready[-1][1] or columns[0][index].meta["val"].numel() >= _WORTH_A_LAUNCH:
                chosen = [[column[i] for i in batch] if column else [] for column in columns]
                with graph.inserting_after(last):
                    graph.create_node(whole.op, whole.target, (args[0], *chosen, *settings))
                batch = []
        graph.erase_node(whole)


def accumulate_in_place(graph: fx.Graph) -> None:
    """Where a shortcut's gradient meets a convolution's, let the convolution add to it: it gets the keyword `onto`."""
    uses = memory.uses(graph)
    for total in graph.find_nodes(op="call_function", target=_aten.add.Tensor):
        if total.kwargs or len(total.all_input_nodes) != 2:
            continue
        other, conv = sorted(total.all_input_nodes)
        if op_name(conv) != "speedstats::conv_input_gradient" or len(conv.users) > 1 or conv.kwargs:
            continue
        forms = {
            (fake.shape, fake.stride(), fake.dtype) for node in (other, conv, total) for fake in memory.fakes(node)
        }
        (kept,), (merged,) = other.meta["memory"], total.meta["memory"]
        spent = all(node is total or node < conv for node in uses[kept])
        if len(forms) == 1 and spent and op_name(uses[kept][0]) in LOWERINGS:
            conv.kwargs, conv.meta["memory"] = {"onto": other}, [kept]
            total.replace_all_uses_with(conv)
            graph.erase_node(total)
            for node in uses[merged]:
                node.meta["memory"] = [kept if label == merged else label for label in node.meta["memory"]]
            uses[kept] = [node for node in (*uses[kept], conv, *uses[merged]) if node is not total]
