"""Backpropagation without torch's engine, which asks CUDA's driver for streams. No hook runs."""

from collections import defaultdict
from graphlib import TopologicalSorter

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge


def run_backward(roots, grads, keep_graph, create_graph, inputs=(), *_, accumulate_grad, **__):
    """Take the place of `torch.autograd._engine_run_backward`."""
    arrived = defaultdict(dict)  # the gradients of each node's outputs, by their places

    def deliver(node, place, grad):
        if grad is not None:
            like = node._input_metadata[place]
            grad = grad.sum_to_size(like.shape).to(like.dtype)
            arrived[node][place] = arrived[node][place] + grad if place in arrived[node] else grad

    wanted = [get_gradient_edge(tensor)[:2] for tensor in inputs]
    with torch.set_grad_enabled(create_graph):
        for root, grad in zip(roots, grads, strict=True):
            deliver(*get_gradient_edge(root)[:2], grad)
        for node in _outputs_first(list(arrived)):
            if arrived[node] and (node.next_functions or accumulate_grad):
                for edge, grad in _differentiate(node, arrived[node]):
                    deliver(*edge, grad)
    return tuple(arrived[node].get(place) for node, place in wanted)


def _outputs_first(nodes):
    order, seen = TopologicalSorter(dict.fromkeys(nodes, ())), set(nodes)
    while nodes:
        node = nodes.pop()
        for source, _ in node.next_functions:
            if source is not None:
                order.add(source, node)
                nodes += [] if source in seen else [source]
                seen.add(source)
    return order.static_order()


def _differentiate(node, grads):
    """Pair each edge that leaves a node with the gradient that goes along it."""
    outputs = node._input_metadata
    if isinstance(node, BackwardCFunction):  # written in Python: it answers for every argument
        some = next(iter(grads.values()))
        found = node.apply(*(grads.get(i, some.new_zeros(o.shape)) for i, o in enumerate(outputs)))
        needed = node.needs_input_grad
    else:
        found = node(*map(grads.get, range(len(outputs))))
        needed = [source is not None for source, _ in node.next_functions]
    found = found if isinstance(found, tuple | list) else [found]
    edges = [edge for edge in node.next_functions if edge[0] is not None]
    return zip(
        edges, (grad for grad, need in zip(found, needed, strict=False) if need), strict=True
    )
