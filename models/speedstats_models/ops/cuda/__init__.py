"""The CUDA kernels: their source, compiled by NVRTC on first use, and the code that launches them."""
