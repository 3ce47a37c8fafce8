"""The OneFlow adapter. It runs in an interpreter that may have no torch."""
