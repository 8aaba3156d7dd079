"""Where jobs run: on this machine's devices, or under SLURM."""
