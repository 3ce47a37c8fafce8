"""The SQLite store of past measurements, and its importers."""
