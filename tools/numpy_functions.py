"""Prints the table of docs/numpy.md, from the lowerings that `xlacore.jit` has."""

import collections

import xlacore.numpy  # noqa: F401  It fills the table.
from xlacore.numpy.dispatch import LOWERINGS, name_of

TITLES = {
    "ufuncs": "Ufuncs",
    "elementwise": "Other elementwise",
    "reductions": "Reductions",
    "statistics": "Statistics",
    "shaping": "Views and shapes",
    "making": "New arrays",
    "joining": "Joining and padding",
    "indexing": "Indexing",
    "sorting": "Sorting and searching",
    "binning": "Binning",
    "products": "Products",
    "linalg": "Linear algebra",
    "fft": "Fourier transforms",
    "special": "`scipy.special`",
}

names = collections.defaultdict(set)
for original, (lowering, _) in LOWERINGS.items():
    name, module = name_of(original), getattr(lowering, "func", lowering).__module__.rpartition(".")[2]
    if name == "AxisConcatenator.__getitem__":
        names[module] |= {"r_", "c_"}
    elif not any(part.startswith("_") for part in name.split(".")):
        short = name.removeprefix("scipy.special.").removeprefix("lib.stride_tricks.")
        names["special" if name.startswith("scipy") else module].add(short)
print("| Kind | Functions |\n|---|---|")
for module, title in TITLES.items():
    print(f"| {title} | {' '.join(f'`{name}`' for name in sorted(names.pop(module)))} |")
assert not names, names
