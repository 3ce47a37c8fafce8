"""One real training run: data, steps, evaluation, checkpoints and log lines. `speedstats train` starts it."""
