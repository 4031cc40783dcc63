"""`exp` and `log` on float64 vectors, to within a few units in the last place."""

import math
from typing import Any

import numpy as np

from daskcluster.numerics.compiling import inlined
from daskcluster.numerics.simd import bits_left, bits_plus, bits_right

# ln 2 in two parts, the first short enough that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LOG2_E = 1 / math.log(2)
# Doubles near 2^52 are integers whose value is in their low bits; 1023 is the exponent's bias.
_INTEGERS = 2.0**52
_BIASED = _INTEGERS + 1023
_INTEGERS_BITS = int(np.float64(_INTEGERS).view(np.int64))
_ROUND_AT_SQRT2 = int(np.float64(1).view(np.int64) - np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))


@inlined
def _polynomial(coefficients: Any, x: Any) -> Any:
    value = x * coefficients[0] + coefficients[1]
    for i in range(2, len(coefficients)):
        value = value * x + coefficients[i]
    return value


@inlined
def exp(x: Any) -> Any:
    """e^x for x within ±700, as 2^n times a series in the remainder."""
    biased = x * _LOG2_E + _BIASED
    n = biased - _BIASED
    return _polynomial(_EXP_SERIES, x - n * _LN2_HIGH - n * _LN2_LOW) * bits_left(biased, 52)


@inlined
def log(x: Any) -> Any:
    """ln x for positive normal x, as n ln 2 plus a series in a mantissa between √½ and √2."""
    biased = bits_plus(bits_right(bits_plus(x, _ROUND_AT_SQRT2), 52), _INTEGERS_BITS)
    power = bits_left(biased, 52)
    ratio = (x - power) / (x + power)
    return (biased - _BIASED) * (_LN2_HIGH + _LN2_LOW) + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)
