"""The switch that sends a program's own calls of SDPA to Kiln.

It replaces kernels in PyTorch's dispatcher, which every thread and every way to import a function
goes through. `state` says whether it is on, `operators` has the kernels, and `hooks` installs them,
together with what `checkpoints` and `compiling` need.
"""


class replace_sdpa:
    """Sends each CUDA call of torch.nn.functional.scaled_dot_product_attention that Kiln supports
    to Kiln, in every thread, from now on. As a context manager, it does so until the block ends.

    `replace_sdpa(False)` leaves all calls with PyTorch. `kiln.stats()` counts both kinds of call.
    """

    __module__ = "kiln.compat"

    def __init__(self, enabled: bool = True) -> None:
        from . import hooks  # It imports Dynamo, which takes seconds.

        self._hooks, self._enabled = hooks, enabled
        hooks.request(self, enabled)

    def __enter__(self) -> None:
        self._hooks.request(self, self._enabled)  # It may have been entered and left before.

    def __exit__(self, *_: object) -> None:
        self._hooks.withdraw(self)
