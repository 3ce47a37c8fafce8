"""The schema of a result, and its renderings."""
