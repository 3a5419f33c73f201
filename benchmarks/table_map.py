"""Draw docs/table-map.png from the default table."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from vlgbert.grounding.ground import find_table
from vlgbert.grounding.table import LookupTable
from vlgbert.grounding.wordnet import load_wordnet

KINDS = {"animal": ("#d55e00", "o"), "plant": ("#009e73", "^"), "food": ("#e6b800", "s"), "artifact": ("#0072b2", "x")}
NAMED = "dog cat bird fish snake beetle monkey antelope banana bread mushroom flower guitar truck ship shirt hat chair"
NAMED += " bottle hammer rifle computer castle"


def main() -> None:
    table = LookupTable.load(find_table("paper"))
    near = [
        row
        for row in table.synset_rows
        if table.entries[row]["token_id"] is not None and table.entries[row]["hops"] <= 3
    ]
    named = [table.row(word) for word in NAMED.split()]
    rows = named + near
    vectors = table.vectors[rows] / np.linalg.norm(table.vectors[rows], axis=1, keepdims=True)
    points = TSNE(perplexity=50, max_iter=500, random_state=0).fit_transform(
        PCA(100, random_state=0).fit_transform(vectors)
    )
    kinds = np.array(
        [load_wordnet().synset(table.entries[row]["synset"]).lexname().removeprefix("noun.") for row in rows]
    )

    figure = Figure(figsize=(9, 6.5), layout="constrained")
    axes: Any = figure.subplots()
    axes.scatter(*points[~np.isin(kinds, list(KINDS))].T, s=7, color="#999999", label="other")
    for kind, (colour, marker) in KINDS.items():
        axes.scatter(*points[kinds == kind].T, s=7, color=colour, marker=marker, linewidths=0.6, alpha=0.7, label=kind)
    outline = [patheffects.withStroke(linewidth=3, foreground="white")]
    for word, point in zip(NAMED.split(), points, strict=False):
        axes.annotate(word, point, ha="center", weight="bold", path_effects=outline)
    axes.set_title(f"t-SNE of the {len(near):,} synsets with a token within three hops of a class")
    axes.legend(frameon=False, markerscale=2.5)
    axes.axis("off")
    figure.savefig(Path(__file__).parent.parent / "docs/table-map.png", dpi=100)


if __name__ == "__main__":
    main()
