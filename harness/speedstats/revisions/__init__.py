"""Git revisions of the current repository."""
