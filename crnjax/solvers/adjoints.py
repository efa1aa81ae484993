"""diffrax's loop, for a caller that has checked its output times."""

from typing import Any

import diffrax


class PlainLoop(diffrax.AbstractAdjoint):
    """`diffrax.ForwardMode`, saving at `saveat` as it is given here.

    diffrax checks output times through a call back to Python. A program with such a call
    cannot be one kernel, nor be kept in JAX's cache on disk.
    """

    saveat: diffrax.SaveAt

    def loop(self, *, saveat: diffrax.SaveAt, **options: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return diffrax.ForwardMode().loop(saveat=self.saveat, **options)
