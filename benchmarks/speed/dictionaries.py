"""CDG's dictionary learning against scikit-learn's two learners, in time and in Eq. 1."""

import argparse
import sys
import warnings
from functools import partial

import torch
import torch.nn.functional as F
from sklearn.decomposition import DictionaryLearning, MiniBatchDictionaryLearning
from sklearn.exceptions import ConvergenceWarning
from timing import in_turn
from torch import Tensor

from missdet.adapters.methods.cdg import Cdg
from missdet.adapters.methods.cdg.dictionaries import learn_dictionary, objective, sparse_codes

PEERS = DictionaryLearning, MiniBatchDictionaryLearning


def head_like(count: int, dimensions: int) -> Tensor:
    """Unit vectors like one class's RoI features: after a ReLU, alike, with a falling spectrum."""
    factors = torch.randn(count, 512) / torch.arange(1, 513) ** 0.75
    return F.normalize((factors @ torch.randn(512, dimensions) + torch.randn(dimensions)).relu())


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--dimensions", type=int, default=2048)
    parser.add_argument("--atoms", type=int, default=Cdg.atoms)
    parser.add_argument(
        "--passes",
        type=int,
        default=5,
        help="of scikit-learn's coordinate descent; its default of 1000 is many times slower",
    )
    options = parser.parse_args(argv)
    torch.manual_seed(0)
    samples = head_like(options.samples, options.dimensions)

    def ours(alternations: int) -> Tensor:
        torch.manual_seed(0)
        return learn_dictionary(samples, options.atoms, Cdg.lambda1, alternations)

    def theirs(kind: type) -> Tensor:
        learner = kind(
            options.atoms,
            alpha=Cdg.lambda1 / 2,  # it halves the squared error
            max_iter=Cdg.alternations,
            fit_algorithm="cd",  # faster than its default, LARS
            transform_max_iter=options.passes,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return torch.from_numpy(learner.fit(samples.numpy()).components_)

    def value(atoms: Tensor) -> float:
        """Every dictionary is judged with the best codes for it."""
        return objective(samples, atoms, sparse_codes(samples, atoms, Cdg.lambda1), Cdg.lambda1)

    peers = {kind.__name__: partial(theirs, kind) for kind in PEERS}
    values = {name: value(learn()) for name, learn in peers.items()}
    goal, counts = 1.01 * min(values.values()), range(1, Cdg.alternations + 1)
    enough = next((count for count in counts if value(ours(count)) <= goal), Cdg.alternations)
    own = {f"ours, {count} alternations": partial(ours, count) for count in (enough, counts[-1])}
    values |= {name: value(learn()) for name, learn in own.items()}
    seconds = in_turn(peers | own)
    faster = min(peers, key=seconds.__getitem__)
    print(
        f"{options.samples} samples of {options.dimensions} dimensions, {options.atoms} atoms, "
        f"{torch.get_num_threads()} CPU threads. Ours runs until it is within 1% of the better "
        "peer's objective, and then as long as CDG does.\n"
    )
    print(f"| Learner | Seconds | Speed against {faster} | Objective |")
    print("| --- " * 4 + "|")
    for name, time in seconds.items():
        print(f"| {name} | {time:.2f} | {seconds[faster] / time:.1f} | {values[name]:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
