"""Translates the keys of a PaddleClas YAML into those of a training config. docs/paddleclas.md lists them."""
