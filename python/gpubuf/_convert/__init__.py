"""Turning PyTorch's records of its memory into traces for `gpubuf replay` and `gpubuf tune`."""
