"""Where and when the jobs of a plan run: here, in local workers, over the ranks of torchrun, or on Slurm."""
