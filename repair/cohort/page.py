"""A cohort's report.html. Where a cohort is too small for a figure, a sentence stands in its place."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from html import escape

import numpy as np

from repair.atlas.building import MIN_FOR_CLUSTERS, MIN_FOR_REPRODUCIBILITY, MIN_TREES
from repair.atlas.placement import edge_name
from repair.cohort import figures, statistics
from repair.cohort.clinical import HEIGHT, Clinical
from repair.cohort.figures import Colours
from repair.cohort.naming import Phase
from repair.cohort.shapes import MIN_FOR_MAP, Shapes
from repair.cohort.statistics import LEVEL, MIN_FOR_CORRELATION, MIN_FOR_TEST, PER_HEIGHT, Correlation, GroupTest
from repair.cohort.study import Study
from repair.report.markup import document, figure, grid, row, table, text
from repair.report.plots import BAR, cluster_colour
from repair.report.wording import MEASURES, titled

_MOST_NAMED, _MOST_CENTROIDS, _MOST_BRANCHES, _MOST_CORRELATIONS = 60, 12, 20, 20
_CORRECTION = "Corrected p-values are Benjamini and Hochberg's, over all {} of them; * marks those under " + f"{LEVEL}."
_SWEEPS = {
    "count": "How many clusters Infomap finds among each tree's k nearest. The line is the end of the longest plateau.",
    "agreement": "How many trees keep their cluster at another k. Real subtypes hold over a wide range.",
}


def report(study: Study) -> str:
    groups = statistics.groups_of(study.members)
    colours = {None: figures.NO_GROUP if groups else BAR} | {g: cluster_colour(n) for n, g in enumerate(groups, 1)}
    body = [
        *_overview(study),
        *_shapes(study),
        *_groups(study, colours),
        *_correlations(study),
        *_maps(study, colours),
        *_left_out(study),
        *(_clinical(study, study.clinical) if study.clinical else ()),
    ]
    return document(f"Cohort report: {study.name}", body)


def _overview(study: Study) -> Iterator[str]:
    phases = " and ".join(f"{len(members):,} at {phase}" for phase, members in study.samples.items())
    yield text(f"Cases: {len(study.members):,}. The statistics count {phases}.")
    yield from (text(warning, "warning") for warning in study.warnings)


def _shapes(study: Study) -> Iterator[str]:
    yield "<h2>Shapes of the central airways</h2>"
    if (shapes := study.shapes) is None:
        yield text(
            f"This cohort is too small for an atlas, which needs {MIN_TREES} trees with every segmental bronchus."
        )
        return
    atlas, count = shapes.atlas, len(shapes.names)
    about, sizes = atlas.about, np.bincount(atlas.clusters)
    quartiles = np.percentile(shapes.distances[np.triu(np.ones((count, count), bool), 1)], [25, 50, 75])
    yield text(
        f"The atlas has {count:,} trees. Once registered, two of them lie a median {quartiles[1]:.0f} mm apart in "
        f"tree space (quartiles {quartiles[0]:.0f} and {quartiles[2]:.0f}). {about['note']}"
    )
    reading = "Distances between the trees, in the order of average linkage. The strip shows each tree's cluster."
    matrix = figure(partial(figures.matrix_plot, shapes=shapes), 406, 416, reading)
    if shapes.tsne is None:
        few = f"This cohort is too small for clusters or t-SNE, which need {MIN_FOR_CLUSTERS} different trees."
        yield row(matrix, text(few))
    else:
        reading = "t-SNE, by cluster. Neighbours are alike; the gaps between islands mean little."
        yield row(
            matrix, figure(partial(figures.tsne_plot, points=shapes.tsne, clusters=atlas.clusters), 406, 416, reading)
        )
        sweep = partial(figures.sweep_plot, chosen=about["k"])
        percents = {k: 100 * share for k, share in about["agreement_by_k"].items()}
        yield row(
            figure(partial(sweep, values=about["clusters_by_k"], title="clusters"), 470, 230, _SWEEPS["count"]),
            figure(partial(sweep, values=percents, title="agreement, %"), 470, 230, _SWEEPS["agreement"]),
        )
        yield text(f"At k = {about['k']}, Infomap finds {len(sizes)} cluster{'s' * (len(sizes) > 1)}.")
    yield text(_reproducibility(about["reproducibility"], len(sizes)))
    yield from _centroids(shapes, sizes.tolist())


def _reproducibility(agreements: list[float] | None, clusters: int) -> str:
    if agreements is None:
        return (
            f"This cohort is too small for reproducibility, which needs {MIN_FOR_REPRODUCIBILITY} trees."
            + " So nothing shows that these clusters are more than chance." * (clusters > 1)
        )
    each = ", ".join(f"{share:.1%}" for share in agreements)
    return (
        f"Reproducibility is {np.mean(agreements):.1%}: four subsets of 75%, each clustered anew, agree with these "
        f"clusters on {each} of their trees. The MESA Lung study found 89.6%."
    )


def _centroids(shapes: Shapes, sizes: list[int]) -> Iterator[str]:
    drawn = shapes.atlas.centroids[:_MOST_CENTROIDS]
    yield "<h3>Centroids, from the front</h3>"
    yield grid(
        figure(partial(figures.centroid_plot, tree=tree, others=drawn), 310, 270, f"Cluster {n}: {size:,} trees")
        for n, (tree, size) in enumerate(zip(drawn, sizes, strict=False), 1)
    )
    if len(sizes) > len(drawn):
        yield text(f"These are the largest {len(drawn)} of {len(sizes)}. TreeTopology draws them all.", "aside")
    yield "<h3>Branches by cluster</h3>"
    odds = {
        f"{edge_name(frozenset(edge['leaves']))} ({edge['trees']:,})": edge["by_cluster"][:_MOST_BRANCHES]
        for edge in shapes.atlas.about["log_odds"][:_MOST_BRANCHES]
    }
    if len(sizes) < 2 or not odds:
        yield text("There are no log odds: they need two clusters, and a branch that some trees lack.")
        return
    reading = (
        "The log odds ratio of having a branch, in each cluster against the rest. A branch is named by the segments "
        "below it, with the number of trees that have it. The commonest come first; log_odds.csv has all."
    )
    yield figure(partial(figures.odds_plot, odds=odds), 960, 20 * (len(odds) + 1), reading)


def _groups(study: Study, colours: Colours) -> Iterator[str]:
    yield "<h2>Measures by group</h2>"
    if study.tests:
        yield text(
            f"{_differing(study.tests)} of {len(study.tests)} Kolmogorov-Smirnov tests show a difference. "
            + _CORRECTION.format(len(study.tests))
        )
        if differing := dict.fromkeys(MEASURES[test.measure][0] for test in study.tests if test.corrected_p < LEVEL):
            yield text(f"The groups differ in: {'; '.join(differing)}.")
    elif len(colours) > 2:
        yield text(f"This cohort is too small for a test, which needs two groups of {MIN_FOR_TEST}.")
    else:
        yield text("Tests need two groups: give a table with --clinical, and name its column of groups with --group.")
    for phase, members in study.samples.items():
        yield f"<h3>At {phase}</h3>"
        yield grid(filter(None, (_measure(study, phase, key, False, colours) for key in MEASURES)))
        yield f"<h3>At {phase}, divided by height</h3>"
        if any(member.number(HEIGHT) for member in members):
            yield grid(filter(None, (_measure(study, phase, key, True, colours) for key in PER_HEIGHT)))
        else:
            yield text("No height is known. It comes from the clinical table's column of that title, or --height.")


def _measure(study: Study, phase: Phase, key: str, per_height: bool, colours: Colours) -> str:
    """A box plot, and the tests that go with it."""
    members, title = study.samples[phase], titled(key) + ", per m" * per_height
    groups = statistics.by_group(members, key, per_height) or {"all": statistics.values_of(members, key, per_height)}
    if not any(map(len, groups.values())):
        return ""
    tests = [
        (f"{test.first} vs {test.second}", f"{test.statistic:.2f}", *_p_values(test))
        for test in study.tests
        if (test.phase, test.measure, test.per_height) == (phase, key, per_height)
    ]
    small = ", ".join(group for group, values in groups.items() if len(values) < MIN_FOR_TEST)
    caption = f"Too small for a box or a test, which need {MIN_FOR_TEST}: {small}." * bool(small)
    plot = figure(partial(figures.box_plot, groups=groups, title=title, colours=colours), 310, 210, caption, title)
    return plot + (table(["Groups", "KS", "p", "Corrected"], tests) if tests else "")


def _correlations(study: Study) -> Iterator[str]:
    yield "<h2>Correlations</h2>"
    strongest = sorted(study.correlations, key=lambda found: found.p)
    if strongest:
        yield text(
            f"{_differing(strongest)} of {len(strongest)} Pearson correlations with the table's columns hold. "
            f"{_CORRECTION.format(len(strongest))} These are the strongest; correlations.csv has all."
        )
        rows = [
            (MEASURES[found.measure][0], found.column, found.phase, found.count, f"{found.r:.2f}", *_p_values(found))
            for found in strongest[:_MOST_CORRELATIONS]
        ]
        yield table(["Measure", "Column", "Phase", "Subjects", "r", "p", "Corrected"], rows)
    if not study.clinical or not study.clinical.columns:
        yield text("Correlations with lung function need a clinical table with numbers, such as FEV1.")
    elif few := [title for title in study.clinical.columns if all(found.column != title for found in strongest)]:
        yield text(
            f"Too few subjects for a correlation, which needs {MIN_FOR_CORRELATION} that vary: {', '.join(few)}."
        )

    # The paper's own pairs are drawn whatever they show, and then the strongest others.
    papers = [x for x in study.correlations if x.measure == "branch_proximity_mm" and "fev" in x.column.casefold()]
    plots = [_complexity_and_length(study, phase) for phase in study.samples]
    for found in dict.fromkeys(papers[:4] + strongest[:3]):
        pairs = statistics.pairs_of(study.samples[found.phase], found.measure, found.column)
        draw = partial(figures.scatter_plot, pairs=pairs, x_title=found.column, y_title=titled(found.measure))
        caption = "At {}: r = {:.2f}, p = {}, corrected {}".format(found.phase, found.r, *_p_values(found))
        plots.append(figure(draw, 310, 230, caption))
    yield grid(plots)


def _complexity_and_length(study: Study, phase: Phase) -> str:
    keys = "tree_length_mm", "upwards_complexity"
    pairs = np.column_stack([statistics.values_of(study.samples[phase], key) for key in keys])
    if (found := statistics.pearson(pairs)) is None:
        return text(
            f"At {phase}, too few trees differ to relate complexity to length; that needs {MIN_FOR_CORRELATION}."
        )
    draw = partial(figures.scatter_plot, pairs=pairs, x_title=titled(keys[0]), y_title=titled(keys[1]))
    return figure(draw, 310, 230, f"At {phase}: r = {found[0]:.2f}, p = {found[1]:.2g}")


def _maps(study: Study, colours: Colours) -> Iterator[str]:
    yield "<h2>Distances between barcodes</h2>"
    yield text(
        "Classical multidimensional scaling: scans that lie close have similar barcodes. "
        "A dot is a scan at inspiration, and a ring one at expiration."
    )
    if len(colours) > 1:
        used = {member.group for member in study.members}
        keys = (f'<span style="color:{colours[g]}">●</span> {escape(g or "no group")}' for g in colours if g in used)
        yield f"<p>{' &emsp; '.join(keys)}</p>"
    plots = []
    for (kind, metric), found in study.maps.items():
        title = f"{kind.capitalize()} barcodes, by {metric.replace('w', 'W')} distance"
        if found is None:
            needs = " A cavity needs a CT or lobes." * (kind == "cavity")
            plots.append(text(f"{title}: too few scans have one, and a map needs {MIN_FOR_MAP}.{needs}"))
            continue
        landmarks = f", placed by their distances to {len(found.anchors)}" * (len(found.anchors) < len(found.members))
        draw = partial(figures.map_plot, points=found.points, members=found.members, colours=colours)
        plots.append(figure(draw, 470, 340, f"{title}: {len(found.members):,} scans{landmarks}."))
    yield grid(plots, 2)


def _left_out(study: Study) -> Iterator[str]:
    yield "<h2>Left out of the atlas</h2>"
    yield from _by_reason("Cases", study.left_out.items(), "left_out.csv")


def _clinical(study: Study, clinical: Clinical) -> Iterator[str]:
    yield "<h2>The clinical table</h2>"
    roles = [(role, title or "none") for role, title in vars(clinical.titles).items()]
    yield table(["Read as", "Column"], [*roles, ("numbers", "; ".join(clinical.columns) or "none")])
    yield "<h3>Rows that match no case</h3>"
    rows = ((f"{identifier} (line {line})", reason) for line, identifier, reason in clinical.unmatched)
    yield from _by_reason("Rows", rows, "unmatched_rows.csv")
    yield "<h3>Cases with no row</h3>"
    yield text(_some([member.name for member in study.members if not member.record]) or "None.")


def _by_reason(title: str, items: Iterable[tuple[str, str]], file: str) -> Iterator[str]:
    named: dict[str, list[str]] = {}
    for name, reason in items:
        named.setdefault(reason, []).append(name)
    rows = sorted(((reason, len(names), _some(names)) for reason, names in named.items()), key=lambda own: -own[1])
    yield table(["Why", "Count", title], rows[:_MOST_NAMED]) if rows else text("None.")
    if any(count > _MOST_NAMED for count in (len(rows), *map(len, named.values()))):
        yield text(f"{file} has them all.", "aside")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)


def _differing(results: Sequence[GroupTest | Correlation]) -> int:
    return sum(result.corrected_p < LEVEL for result in results)


def _p_values(result: GroupTest | Correlation) -> tuple[str, str]:
    raw, corrected = (f"{p:.2g}" if p > 1e-99 else "<1e-99" for p in (result.p, result.corrected_p))
    return raw, corrected + " *" * (result.corrected_p < LEVEL)
