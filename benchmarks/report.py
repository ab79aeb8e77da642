"""Put saved headline results into a page of the manual, and draw its chart.

python -m benchmarks.report docs/performance.md results.json
"""

import itertools
import json
import pathlib
import re
import sys

import matplotlib.pyplot as plt


def format_speedup(result):
    value = result["ratio"]
    text = f"{value:.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"
    return f"**{text}**" if value < result["target_speedup"] else text


def format_sizes(results):
    """Each size variable once, with its values in the order of the ratios."""
    sizes = [dict(part.split("=") for part in result["size"].split(", ")) for result in results]
    names = dict.fromkeys(name for size in sizes for name in size)
    values = {name: [size.get(name, "–") for size in sizes] for name in names}
    return "; ".join(f"{name} = {' / '.join(v if len(set(v)) > 1 else v[:1])}" for name, v in values.items())


def format_table(results):
    yield "| Operation | Sizes | Fastest peers | Ratios | Compile, s (peer) |"
    yield "|---|---|---|--:|--:|"
    for operation, group in itertools.groupby(results, lambda result: result["operation"]):
        cases = list(group)
        peers = ", ".join(dict.fromkeys(case["peer"] for case in cases))
        seconds = "{:.1f} ({:.1f})".format(
            *(max(case[key] for case in cases) for key in ("compile_s", "peer_compile_s"))
        )
        ratios = " / ".join(map(format_speedup, cases))
        yield f"| {operation} | {format_sizes(cases)} | {peers} | {ratios} | {seconds} |"


def save_chart(results, path):
    results = results[::-1]
    figure, ax = plt.subplots(figsize=(8, 8.5), layout="constrained")
    labels = [f"{r['operation']}, {r['size']}" for r in results]
    ax.barh(labels, [r["ratio"] - 1 for r in results], left=1)
    ax.scatter([r["target_speedup"] for r in results], labels, marker="|", color="black", label="target", zorder=2)
    ax.set(xscale="log", xlabel="times faster than the fastest peer")
    ax.margins(y=0.01)
    ax.tick_params(labelsize=8)
    ax.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    page, saved = map(pathlib.Path, sys.argv[1:])
    results = [r for r in json.loads(saved.read_text()) if r["headline"] and "vmap" not in r["operation"]]
    table = "\n".join(format_table(results))
    page.write_text(re.sub(r"(?s)(<!-- headline -->\n).*?(<!-- end -->)", f"\\1\n{table}\n\n\\2", page.read_text()))
    save_chart(results, page.parent / "pictures" / f"{page.stem}.png")
