"""Inference on a PyTorch model that is larger than the GPU.

model = gpubuf.torch.offload(model)
"""

from ._device import UnsupportedError
from ._offload import offload, stats

__all__ = ["UnsupportedError", "offload", "stats"]
