"""What is stored: jobs, their records, and the results folder. Nothing here imports torch."""
