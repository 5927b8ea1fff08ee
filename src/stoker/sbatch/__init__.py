"""Reading a Slurm script and its flags as a job. What it is given when it runs is the worker's."""
