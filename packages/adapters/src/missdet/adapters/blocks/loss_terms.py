"""Naming each domain's losses, so that a run's curves show them apart."""

from collections.abc import Mapping

from torch import Tensor


def of_domain(domain: str, terms: Mapping[str, Tensor], weight: float = 1) -> dict[str, Tensor]:
    """The terms times a weight, under names such as `source box`."""
    return {f"{domain} {name}": weight * term for name, term in terms.items()}
