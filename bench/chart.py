"""Draws docs/speedups.svg, and prints the tables of docs/performance.md, from the results of `programs.py`."""

import json
import pathlib

import matplotlib.pyplot as plt
import timing
from programs import mean_ratio


def load(name):
    return json.loads((timing.RESULTS / f"{name}.json").read_text())


def times(ratio):
    return f"{ratio:.0f}×" if ratio >= 20 else f"{ratio:.1f}×" if ratio >= 2 else f"{ratio:.2f}×"


def print_table(header, rows):
    for row in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print("|", " | ".join(row), "|")
    print()


def print_programs(results, avx2):
    """Every ratio is the peer's time, or scratch, over xlacore's."""
    peers = [peer for peer in ("NumPy", "Numba") if any(peer in row for row in results.values())]
    rows = [
        [
            name,
            timing.format_seconds(row["run"][0]),
            times(mean_ratio([row], "run")),
            times(mean_ratio([avx2[name]], "run")),
            *(times(mean_ratio([row], peer)) if peer in row else "" for peer in peers),
        ]
        for name, row in results.items()
    ]
    print_table(["Program", "Run", "jaxlib", "jaxlib, AVX2", *peers], rows)


def print_families(*sets):
    families = dict.fromkeys(row["family"] for row in sets[0].values())
    rows = [
        [family, *(times(mean_ratio([r for r in rows.values() if r["family"] == family], "run")) for rows in sets)]
        for family in families
    ]
    for label, key, floor in (("**All**", "run", 0), ("Scratch", "scratch", 4096)):
        rows.append([label, *(times(mean_ratio(results.values(), key, floor)) for results in sets)])
    print_table(["Family", "Workloads", "Second set", "Workloads, AVX2", "Second set, AVX2"], rows)


def draw(sets):
    figure, panels = plt.subplots(1, len(sets), figsize=(10, 7), sharex=True, layout="constrained")
    for panel, (title, results) in zip(panels, sets.items(), strict=True):
        for family in dict.fromkeys(row["family"] for row in results.values()):
            ratios = {name: mean_ratio([row], "run") for name, row in results.items() if row["family"] == family}
            panel.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, label=family)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=title, xscale="log", xlim=(0.7, 600), xlabel="times as fast as jaxlib", ymargin=0.01)
        panel.set_xticks([1, 2, 5, 10, 30, 100], ["1", "2", "5", "10", "30", "100"])
        panel.invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "xlacore"}):
        figure.savefig(pathlib.Path(__file__).parent.parent / "docs" / "speedups.svg", metadata={"Date": None})


if __name__ == "__main__":
    first, second, first_avx2, second_avx2 = map(load, ("workloads", "unseen", "workloads_avx2", "unseen_avx2"))
    print_families(first, second, first_avx2, second_avx2)
    print_programs(first, first_avx2)
    print_programs(second, second_avx2)
    draw({"Workloads": first, "Second set": second})
