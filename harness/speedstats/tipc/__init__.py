"""PaddlePaddle's TIPC protocol: its configs, arguments, log analysis and output files. docs/tipc.md is the manual."""
