"""Worker processes, and the schedule on which they take turns."""
