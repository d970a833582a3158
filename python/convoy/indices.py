"""Finds the inputs whose values are indices, so that training can refuse those out of range.

A compiled kernel that meets such an index ends the process, and cannot say which input had it.
"""

import torch

aten = torch.ops.aten

# The ops whose result holds the values of their first argument.
_KEEP_VALUES = {
    aten._unsafe_view,
    aten.alias,
    aten.clone,
    aten.constant_pad_nd,
    aten.detach,
    aten.expand,
    aten.permute,
    aten.squeeze,
    aten.t,
    aten.transpose,
    aten.unsqueeze,
    aten.view,
}


def _kind(node: torch.fx.Node) -> object:
    return getattr(node.target, "overloadpacket", None)


def _is_written(node: torch.fx.Node) -> bool:
    for user in node.users:
        schema = getattr(user.target, "_schema", None)
        if schema and user.args and user.args[0] is node:
            if schema.is_mutable or (user.target.is_view and _is_written(user)):
                return True
    return False


def _source_of(node: torch.fx.Node) -> torch.fx.Node:
    while not _is_written(node):
        # A language model's shift drops one column. Any other slice may pick a column of its own
        # meaning, whose limit says nothing about the others.
        is_shift = _kind(node) is aten.slice and _drops_one_of_many(node)
        if not is_shift and _kind(node) not in _KEEP_VALUES:
            break
        node = node.args[0]
    return node


def _drops_one_of_many(node: torch.fx.Node) -> bool:
    before, after = node.args[0].meta["val"].shape[-1], node.meta["val"].shape[-1]
    return isinstance(before, int) and isinstance(after, int) and after >= max(before - 1, 3)


def limits_of(graph: torch.fx.GraphModule) -> dict[int, dict[str, int]]:
    """Maps the place of such an argument to its "limit", and to the value that is "ignored"."""
    places = {node: place for place, node in enumerate(graph.graph.find_nodes(op="placeholder"))}
    limits: dict[int, dict[str, int]] = {}
    for node in graph.graph.nodes:
        if _kind(node) is aten.embedding:
            found = {"limit": node.args[0].meta["val"].shape[0]}
        elif _kind(node) in (aten.nll_loss_forward, aten.nll_loss2d_forward):
            scores = node.args[0].meta["val"]
            found = {"limit": scores.shape[min(1, scores.dim() - 1)], "ignored": node.args[4]}
        else:
            continue
        place = places.get(_source_of(node.args[1]))
        if place is not None and isinstance(found["limit"], int):
            limits.setdefault(place, found)
    return limits
