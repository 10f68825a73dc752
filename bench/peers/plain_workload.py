"""What the plainly written models and formulas share. Each has a twin in bench/plain, the same line for line."""

from collections.abc import Callable
from typing import NamedTuple

import torch

Results = tuple[torch.Tensor, ...]
Function = Callable[..., torch.Tensor | Results]
Compile = Callable[[Function], Function]  # Either torch.compile, or a function that changes nothing.


class Workload(NamedTuple):
    state: dict[str, torch.Tensor]  # The weights and inputs, under the names that the twin gives them.
    step: Callable[[], torch.Tensor | Results]
