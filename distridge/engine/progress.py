"""Progress bars. They show on a terminal or in a notebook, once work has taken a moment."""

from typing import Any

import dask.config

DELAY_SECONDS = 1.0


def progress_bar(description: str, total: int, unit: str) -> Any:
    """A tqdm bar. The Dask setting `distridge.progress` forces it on or off."""
    from tqdm.auto import tqdm

    wanted = dask.config.get("distridge.progress", None)
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=total >= 10_000,
        delay=0 if wanted else DELAY_SECONDS,
        leave=False,
        disable=None if wanted is None else not wanted,
    )
