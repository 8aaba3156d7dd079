"""The training loop and its checkpoints. Methods reach it through `Run.train`."""
