"""Plan how to lay a batch's inputs end to end, so that no work goes into padding."""

from collections.abc import Sequence

import numpy as np

from vlgbert.parsing_vlgbert import pad

_LONG_ROW = 1024


def plan_packing(lengths: Sequence[int], padded_length: int, long_rows: bool = False, multiple: int = 1) -> np.ndarray:
    """Return the `packing` argument of `VLGBertModel.encode`, which lays the inputs end to end in nearly full rows.

    Args:
        lengths: The number of tokens in each input.
        padded_length: The length of the padded batch, whose flattened positions the result holds.
        long_rows: Make long rows, which leave almost no slot empty. That pays only if attention skips masked
            positions. Otherwise a row is about as long as the longest input.
        multiple: Round the number of slots up to about a multiple of this.

    Returns:
        [rows, slots], with -1 in empty slots.
    """
    positions = [range(index * padded_length, index * padded_length + size) for index, size in enumerate(lengths)]
    row_length = max(*lengths, _LONG_ROW * long_rows)
    rows: list[list[int]] = [[] for _ in range(max(1, sum(lengths) // row_length))]
    for tokens in sorted(positions, key=len, reverse=True):
        min(rows, key=len).extend(tokens)
    packing = pad(rows, -1)
    if packing.size > len(lengths) * max(lengths):  # With nearly equal lengths, one input too many doubles a row.
        packing = pad(positions, -1)
    extra_slots = -packing.shape[1] % max(1, multiple // len(packing))
    return np.pad(packing, ((0, 0), (0, extra_slots)), constant_values=-1)
