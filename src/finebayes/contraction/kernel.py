"""The sweep of `circuit`, compiled by Numba, which takes most of a second to import.

All tables are concatenated in one array, each with its axes in elimination order, so the loops add in the
order that `ordered` specifies. A step iterates over the entries of its smaller operand and skips the zeros,
which are the majority in real networks.
"""

import numpy as np
from numba import njit, uint64

_compile = njit(cache=True, error_model="numpy")  # fastmath would change the order of summation
_MIN_RUN_LENGTH = 8
"""A shorter contiguous run does not repay the start of a vectorised loop."""
_MAX_AXES = 64
"""NumPy's limit on the dimensions of an array."""
_START, _FIRST_AXIS, _SMALL, _LARGE, _ORIGIN, _NEEDS_ADJOINT = range(6)
"""The columns of `tables`: a table's offset in `values`, its first row of `axes`, its two operands, its
offset in the inputs, and `Tree.needs_adjoint`. -1 stands for none. A last row ends the last table."""
_VARIABLE, _SIZE, _INPUT_STRIDE = range(3)
"""The columns of `axes`, which has a row for each axis of each table."""


@_compile
def run_sweep(
    tables: np.ndarray,
    axes: np.ndarray,
    fixed_axes: np.ndarray,
    readers: np.ndarray,
    entries: np.ndarray,
    likelihoods: np.ndarray,
    states: np.ndarray,
    workspace: np.ndarray,
    derivatives: np.ndarray,
    marginals: np.ndarray,
) -> float:
    """Return the total. Fill `derivatives` (by `entries`) if it is not empty, else `marginals`.

    A row of `fixed_axes` holds an input table, an index into `states`, and the axis's stride. A row of
    `readers` holds the table of a target's marginal, the target's state count, and its stride there.
    `workspace` holds the values, the adjoints and two lists of offsets.
    """
    count, all_adjoints = len(tables) - 1, len(derivatives) > 0
    size = tables[count, _START]
    values, adjoints = workspace[:size], workspace[size : 2 * size]
    scratch = workspace[2 * size :].view(np.uint64).reshape(2, -1)
    counters = np.zeros((4, _MAX_AXES), np.int64)
    origins = tables[:, _ORIGIN].copy()
    for row in range(len(fixed_axes)):
        origins[fixed_axes[row, 0]] += states[fixed_axes[row, 1]] * fixed_axes[row, 2]

    for table in range(count):
        if tables[table, _SMALL] >= 0:
            _run_step(table, tables, axes, values, adjoints, scratch, counters, True, False)
        elif origins[table] < 0:
            values[tables[table, _START] : tables[table + 1, _START]] = 1.0
        elif origins[table] < len(entries):
            _copy_leaf(table, tables, axes, values, entries, origins[table], scratch[0], False)
        else:
            _copy_leaf(
                table, tables, axes, values, likelihoods, origins[table] - len(entries), scratch[0], False
            )

    adjoints[-1] = 1.0
    for table in range(count - 1, -1, -1):
        if tables[table, _SMALL] >= 0 and (all_adjoints or tables[table, _NEEDS_ADJOINT]):
            _run_step(table, tables, axes, values, adjoints, scratch, counters, False, all_adjoints)
        elif all_adjoints and 0 <= origins[table] < len(entries):
            _copy_leaf(table, tables, axes, adjoints, derivatives, origins[table], scratch[0], True)
    if not all_adjoints and values[-1] > 0:
        _read_marginals(tables, readers, values, adjoints, marginals)
    return values[-1]


@_compile
def _copy_leaf(
    table: int,
    tables: np.ndarray,
    axes: np.ndarray,
    workspace: np.ndarray,
    source: np.ndarray,
    origin: int,
    offsets: np.ndarray,
    to_source: bool,
) -> None:
    """Copy a leaf from `source` to `workspace`, or in the other direction if `to_source`."""
    offsets[0], count = origin, 1
    for axis in range(tables[table + 1, _FIRST_AXIS] - 1, tables[table, _FIRST_AXIS] - 1, -1):
        count = _extend_offsets(offsets, count, axes[axis, _SIZE], axes[axis, _INPUT_STRIDE])
    start = uint64(tables[table, _START])
    for entry in range(uint64(count)):
        if to_source:
            source[offsets[entry]] = workspace[start + entry]
        else:
            workspace[start + entry] = source[offsets[entry]]


@_compile
def _extend_offsets(offsets: np.ndarray, count: int, size: int, stride: int) -> int:
    """Add an outer axis to the first `count` offsets, and return their new count."""
    for state in range(1, size):
        start, shift = uint64(state * count), uint64(state * stride)
        for entry in range(uint64(count)):
            offsets[start + entry] = offsets[entry] + shift
    return count * size


@_compile
def _get_stride(variable: int, table: int, tables: np.ndarray, axes: np.ndarray) -> int:
    """Return the stride of `variable` in `table`, or 0 if it is not in the table's scope."""
    stride = 1
    for axis in range(tables[table + 1, _FIRST_AXIS] - 1, tables[table, _FIRST_AXIS] - 1, -1):
        if axes[axis, _VARIABLE] == variable:
            return stride
        stride *= axes[axis, _SIZE]
    return 0


@_compile
def _run_step(
    result: int,
    tables: np.ndarray,
    axes: np.ndarray,
    values: np.ndarray,
    adjoints: np.ndarray,
    scratch: np.ndarray,
    counters: np.ndarray,
    is_forward: bool,
    all_adjoints: bool,
) -> None:
    """Compute a result's value, or its operands' adjoints.

    Unless `all_adjoints`, the adjoint of a zero is left at 0: it adds to no marginal.
    """
    small, large = tables[result, _SMALL], tables[result, _LARGE]
    update_large = all_adjoints or tables[large, _NEEDS_ADJOINT] > 0
    if is_forward:
        values[tables[result, _START] : tables[result + 1, _START]] = 0.0
    elif update_large:
        adjoints[tables[large, _START] : tables[large + 1, _START]] = 0.0

    # The axes that the small table lacks: a run that is contiguous in both others, and a list of offsets.
    scratch[0, 0], scratch[1, 0], count, run_length, stride = 0, 0, 1, 1, 1
    for axis in range(tables[large + 1, _FIRST_AXIS] - 1, tables[large, _FIRST_AXIS] - 1, -1):
        variable, size = axes[axis, _VARIABLE], axes[axis, _SIZE]
        if not _get_stride(variable, small, tables, axes):
            result_stride = _get_stride(variable, result, tables, axes)
            if stride == result_stride == run_length * count and size * stride >= _MIN_RUN_LENGTH:
                scratch[0, 0], scratch[1, 0], count, run_length = 0, 0, 1, size * stride
            else:
                _extend_offsets(scratch[0], count, size, stride)
                count = _extend_offsets(scratch[1], count, size, result_stride)
        stride *= size

    # A mixed-radix counter over the small table: each digit's value, radix, and strides in the others.
    digit_count = tables[small + 1, _FIRST_AXIS] - tables[small, _FIRST_AXIS]
    for digit in range(digit_count):
        axis = tables[small + 1, _FIRST_AXIS] - 1 - digit
        counters[0, digit], counters[1, digit] = 0, axes[axis, _SIZE]
        counters[2, digit] = _get_stride(axes[axis, _VARIABLE], large, tables, axes)
        counters[3, digit] = _get_stride(axes[axis, _VARIABLE], result, tables, axes)

    large_offset, result_offset = tables[large, _START], tables[result, _START]
    for entry in range(uint64(tables[small, _START]), uint64(tables[small + 1, _START])):
        factor, total = values[entry], 0.0
        if factor != 0 or all_adjoints:
            for offset in range(uint64(count)):
                i, j = uint64(large_offset) + scratch[0, offset], uint64(result_offset) + scratch[1, offset]
                if run_length == 1:
                    if is_forward:
                        values[j] += factor * values[i]
                    else:
                        total += adjoints[j] * values[i]
                        if update_large:
                            adjoints[i] += factor * adjoints[j]
                elif is_forward:
                    for k in range(uint64(run_length)):
                        values[j + k] += factor * values[i + k]
                else:
                    for k in range(uint64(run_length)):
                        total += adjoints[j + k] * values[i + k]
                    for k in range(uint64(run_length if update_large else 0)):
                        adjoints[i + k] += factor * adjoints[j + k]
        if not is_forward:
            adjoints[entry] = total
        for digit in range(uint64(digit_count)):
            counters[0, digit] += 1
            large_offset += counters[2, digit]
            result_offset += counters[3, digit]
            if counters[0, digit] < counters[1, digit]:
                break
            counters[0, digit] = 0
            large_offset -= counters[1, digit] * counters[2, digit]
            result_offset -= counters[1, digit] * counters[3, digit]


@_compile
def _read_marginals(
    tables: np.ndarray, readers: np.ndarray, values: np.ndarray, adjoints: np.ndarray, marginals: np.ndarray
) -> None:
    start = 0
    for target in range(len(readers)):
        table, size, stride = readers[target, 0], readers[target, 1], readers[target, 2]
        for state in range(size):
            mass = 0.0
            for block in range(
                tables[table, _START] + state * stride, tables[table + 1, _START], size * stride
            ):
                for entry in range(uint64(block), uint64(block + stride)):
                    mass += values[entry] * adjoints[entry]
            marginals[start + state] = min(mass / values[-1], 1.0)
        start += size
