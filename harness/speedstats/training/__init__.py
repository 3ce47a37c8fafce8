"""Starts the trainer, which runs in a process of its own, and finds it a folder."""
