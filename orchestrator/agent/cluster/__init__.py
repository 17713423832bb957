"""Jobs that span machines, and jobs under Slurm."""
