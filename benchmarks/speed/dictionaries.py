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

from missdet.adapters.dictionaries import learn_dictionary, objective, sparse_codes
from missdet.adapters.methods.cdg import Cdg


def head_like(count: int, dimensions: int) -> Tensor:
    """Unit vectors like one class's RoI features: after a ReLU, alike, with a falling spectrum."""
    factors = torch.randn(count, 512) / torch.arange(1, 513) ** 0.75
    return F.normalize((factors @ torch.randn(512, dimensions) + torch.randn(dimensions)).relu())


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--dimensions", type=int, default=2048)
    parser.add_argument("--atoms", type=int, default=Cdg.atoms)
    parser.add_argument("--rounds", type=int, default=1, help="timings of each learner")
    options = parser.parse_args(argv)
    torch.manual_seed(0)
    samples = head_like(options.samples, options.dimensions)
    learned: dict[str, Tensor] = {}
    shared = {"n_components": options.atoms, "alpha": Cdg.lambda1 / 2, "random_state": 0}
    peers = [
        DictionaryLearning(max_iter=Cdg.alternations, fit_algorithm="cd", **shared),
        MiniBatchDictionaryLearning(max_iter=Cdg.alternations, fit_algorithm="cd", **shared),
    ]

    def ours() -> None:
        learned["ours"] = learn_dictionary(samples, options.atoms, Cdg.lambda1, Cdg.alternations)

    def theirs(peer: DictionaryLearning | MiniBatchDictionaryLearning) -> None:
        learned[type(peer).__name__] = torch.from_numpy(peer.fit(samples.numpy()).components_)

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rivals = {type(peer).__name__: partial(theirs, peer) for peer in peers}
        seconds = in_turn({"ours": ours} | rivals, options.rounds)
    # Every dictionary is judged with the same codes: the best for it.
    reached = {
        name: objective(samples, atoms, sparse_codes(samples, atoms, Cdg.lambda1), Cdg.lambda1)
        for name, atoms in learned.items()
    }
    print(
        f"{options.samples} samples of {options.dimensions} dimensions, {options.atoms} atoms, "
        f"{torch.get_num_threads()} CPU threads\n"
    )
    print("| Learner | Seconds | Ratio to ours | Objective | Ours against it |")
    print("| --- " * 5 + "|")
    for name, time in seconds.items():
        print(
            f"| {name} | {time:.2f} | {time / seconds['ours']:.1f} | {reached[name]:.3f} "
            f"| {reached['ours'] / reached[name] - 1:+.1%} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
