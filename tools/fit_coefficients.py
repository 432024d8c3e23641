"""Fits the polynomials of the math functions: `python tools/fit_coefficients.py` rewrites their module.

Each is a weighted least-squares fit on Chebyshev points, which is close to the minimax one, of the lowest degree that
meets its bound. Coefficients are rounded to their type one by one, and the later ones make up for the earlier.
"""

import textwrap
from pathlib import Path

import mpmath as mp

OUTPUT = Path(__file__).parent.parent / "src/xlacore/codegen/math/coefficients.py"
PRECISION = {"F32": 24, "F64": 53}
POINTS = 96
mp.mp.prec = 400


def rounded(x, bits):
    with mp.workprec(bits):
        return +x


def solve(matrix, right):
    """Eliminates from the last unknown to the first, so that each can be rounded before the next is found."""
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for pivot in reversed(range(len(rows))):
        for above in range(pivot):
            factor = rows[above][pivot] / rows[pivot][pivot]
            rows[above] = [a - factor * b for a, b in zip(rows[above], rows[pivot], strict=True)]
    return rows


def fit(function, low, high, weight, bits, precision, exact_terms=0):
    """Coefficients, lowest first, with `weight * |polynomial - function|` below `2**-bits` before they are rounded.

    The first `exact_terms` keep twice the precision, and come as a high and a low part.
    """
    low, high = mp.mpf(low), mp.mpf(high)
    xs = [(low + high + (high - low) * mp.cospi((k + mp.mpf(0.5)) / POINTS)) / 2 for k in range(POINTS)]
    ys, weights = [function(x) for x in xs], [abs(weight(x)) for x in xs]
    moments, targets, terms = [], [], [w * w for w in weights]
    for _ in range(POINTS):
        moments.append(mp.fsum(terms))
        targets.append(mp.fdot(terms, ys))
        terms = [term * x for term, x in zip(terms, xs, strict=True)]

    def coefficients(rows, precisions):
        found = []
        for row, kept in zip(rows, precisions, strict=True):
            found.append(rounded((row[-1] - mp.fdot(row[: len(found)], found)) / row[len(found)], kept))
        return found

    for count in range(max(2, exact_terms), POINTS // 2):
        rows = solve([moments[k : k + count] for k in range(count)], targets[:count])
        ideal = coefficients(rows, [mp.mp.prec] * count)[::-1]
        if all(w * abs(mp.polyval(ideal, x) - y) < 2**-bits for x, y, w in zip(xs, ys, weights, strict=True)):
            found = coefficients(rows, [precision * (2 if k < exact_terms else 1) for k in range(count)])
            return (*(parts(c, precision, precision) for c in found[:exact_terms]), *map(float, found[exact_terms:]))
    raise ArithmeticError("no polynomial meets the bound")


def parts(x, *precisions):
    """Numbers of the given precisions whose sum is `x`."""
    found = []
    for precision in precisions:
        found.append(rounded(x - mp.fsum(found), precision))
    return tuple(map(float, found))


def fits(function, low, high, weight, **bits):
    return {name: fit(function, low, high, weight, bits[name], PRECISION[name]) for name in bits}


def exp_tail(x):
    return (mp.expm1(x) - x) / x**2


def tables():
    """Yields each table's name, meaning and contents."""
    half_ln2 = mp.ln2 / 2 + 0.0001
    yield "LN2", "ln 2, whose first part times an exponent is exact.", {
        "F32": parts(mp.ln2, 15, 24), "F64": parts(mp.ln2, 40, 53),
    }  # fmt: skip
    yield "EXP", "exp(x) = 1 + x + x² P(x), for |x| ≤ ln(2)/2.", fits(
        exp_tail, -half_ln2, half_ln2, lambda x: x * x / mp.exp(x), F32=26, F64=55
    )  # fmt: skip
    yield "EXPM1", "The same, relative to exp(x) - 1.", fits(
        exp_tail, -half_ln2, half_ln2, lambda x: x * x / mp.expm1(x), F32=25, F64=55
    )  # fmt: skip
    yield "LOG1P", "log(1 + x) = x + x² P(x), from -1/4 to 1/2.", fits(
        lambda x: (mp.log1p(x) - x) / x**2, -0.25, 0.5, lambda x: x * x / mp.log1p(x), F32=25, F64=55
    )  # fmt: skip


def main():
    lines = [
        '"""Coefficients of the math functions, lowest first. Written by tools/fit_coefficients.py; do not edit."""',
        "\nfrom xlacore.element_type import F32, F64\n\n# fmt: off",
    ]
    wrap = textwrap.TextWrapper(120, initial_indent="    ", subsequent_indent="        ", break_on_hyphens=False).wrap
    for name, meaning, contents in tables():
        lines += ["", f"# {meaning}"]
        if isinstance(contents, dict):
            lines += [f"{name} = {{", *(line for key in contents for line in wrap(f"{key}: {contents[key]},")), "}"]
            print(name, {key: len(value) for key, value in contents.items()})
        else:
            lines += [f"{name} = (", *wrap(f"{contents}"[1:-1] + ","), ")"]
            print(name, len(contents))
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
