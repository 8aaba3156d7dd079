"""Batched object detectors behind one interface."""

import os

# torch reads this when it makes its first tensor, and then asks Linux for huge pages for large
# ones. Transforms that stride over a whole map otherwise miss the CPU's address cache.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
