"""Plans, runs and judges speed comparisons."""
