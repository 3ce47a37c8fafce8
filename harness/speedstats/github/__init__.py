"""Posts the pull-request comment."""
