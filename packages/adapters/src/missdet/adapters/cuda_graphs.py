"""Replaying a function of tensors as CUDA graphs, which spares the cost of launching kernels."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

MOST_GRAPHS = 128

log = logging.getLogger(__name__)


_allowed = ContextVar("graphs are allowed", default=True)


@contextmanager
def without_graphs() -> Iterator[None]:
    """For a debugger: a replay runs no Python, and during a capture no tensor can be read."""
    before = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(before)


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Replayed:
    """Calls `function` for the first inputs of each shape, and replays a graph from the second.

    The function must not read values from the device or keep state in Python. Its results hold
    until the next call. Unless `enabled`, it is simply called.
    """

    def __init__(self, function: Callable[[Any], Any], enabled: bool) -> None:
        self._function, self.enabled = function, enabled and _allowed.get()
        self._seen: set[tuple[torch.Size, ...]] = set()
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Any, Any]] = {}
        if self.enabled:
            gc.collect()  # an earlier step's graphs hold their memory until their cycles are gone
            self._pool = torch.cuda.graph_pool_handle()

    def within_memory[Result](self, work: Callable[[], Result]) -> Result:
        """Do `work`, which calls this. If memory runs out, give up graphs and do it again."""
        try:
            return work()
        except torch.OutOfMemoryError:
            if not self.enabled:
                raise
        # Past the handler, whose traceback holds the failed pass's tensors.
        log.warning("The GPU's memory is short, so this step goes on without CUDA graphs.")
        self.enabled = False
        self._graphs.clear()
        gc.collect()
        torch.cuda.empty_cache()
        return work()

    def __call__(self, inputs: Any) -> Any:
        if not self.enabled:
            return self._function(inputs)
        shapes = tuple(tensor.shape for tensor in _tensors(inputs))
        if shapes not in self._graphs:
            if shapes not in self._seen or len(self._graphs) >= MOST_GRAPHS:
                self._seen.add(shapes)
                return self._aside(self._function, inputs)
            held = tree_map_only(Tensor, torch.empty_like, inputs)
            self._graphs[shapes] = self._aside(self._capture, held)
        graph, held, outputs = self._graphs[shapes]
        for slot, tensor in zip(_tensors(held), _tensors(inputs), strict=True):
            slot.copy_(tensor)
        graph.replay()
        return outputs

    def eagerly(self, function: Callable[[Any], Any], inputs: Any) -> Any:
        """Call a variant of the function that is too rare to be worth a graph."""
        if not self.enabled:
            return function(inputs)
        outputs = self._aside(function, inputs)
        torch.cuda.empty_cache()  # graphs have their own memory, so this call's would lie idle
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
