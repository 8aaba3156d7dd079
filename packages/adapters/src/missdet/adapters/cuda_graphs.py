"""Replaying a function of tensors as CUDA graphs, which spares the cost of launching kernels."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_MOST_GRAPHS = 128


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Replayed:
    """Calls `function` for the first inputs of each shape, and replays a graph from the second.

    The function must not read values from the device or keep state in Python. Its results hold
    until the next call.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        gc.collect()  # an earlier step's graphs hold their memory until their cycles are gone
        self._function = function
        self._seen: set[tuple[torch.Size, ...]] = set()
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Any, Any]] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, inputs: Any) -> Any:
        shapes = tuple(tensor.shape for tensor in _tensors(inputs))
        if shapes not in self._graphs:
            if shapes not in self._seen or len(self._graphs) >= _MOST_GRAPHS:
                self._seen.add(shapes)
                return self._aside(self._function, inputs)
            held = tree_map_only(Tensor, torch.empty_like, inputs)
            self._graphs[shapes] = self._aside(self._capture, held)
        graph, held, outputs = self._graphs[shapes]
        for slot, tensor in zip(_tensors(held), _tensors(inputs), strict=True):
            slot.copy_(tensor)
        graph.replay()
        return outputs

    def _capture(self, held: Any) -> tuple[torch.cuda.CUDAGraph, Any, Any]:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.empty_cache()  # during a capture, the allocator cannot take cached memory back
        # Loader threads pin memory meanwhile, which the default mode forbids.
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            return graph, held, self._function(held)
        finally:
            graph.capture_end()

    @staticmethod
    def _aside(function: Callable[[Any], Any], inputs: Any) -> Any:
        """Capturing needs a stream of its own, on which the libraries have already run."""
        main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
        side.wait_stream(main)
        with torch.cuda.stream(side):
            outputs = function(inputs)
        main.wait_stream(side)
        return outputs


def _tensors(nest: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, Tensor)]
