"""From a request to a plan of jobs, and running those: here, in workers, under torchrun or on Slurm."""
