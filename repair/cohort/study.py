"""All that is found out about a cohort."""

from collections import Counter
from dataclasses import dataclass

from repair.atlas.building import MIN_TREES
from repair.cohort.clinical import Clinical
from repair.cohort.members import Member, repeats
from repair.cohort.naming import Phase
from repair.cohort.shapes import MAPS, BarcodeMap, Shapes, map_barcodes, study_shapes
from repair.cohort.statistics import Correlation, GroupTest, correlations, group_tests
from repair.progress import Steps
from repair.topology.distances import Metric

PHASES: tuple[Phase, ...] = ("inspiration", "expiration")


@dataclass(frozen=True, eq=False)
class Study:
    """`samples` has one scan a subject for each phase. `left_out` says why a case is not in the atlas."""

    name: str
    members: list[Member]
    clinical: Clinical | None
    samples: dict[Phase, list[Member]]
    shapes: Shapes | None
    left_out: dict[str, str]
    maps: dict[tuple[str, Metric], BarcodeMap | None]
    tests: list[GroupTest]
    correlations: list[Correlation]
    warnings: list[str]


def make_study(
    name: str, members: list[Member], unread: dict[str, str], clinical: Clinical | None, steps: Steps
) -> Study:
    """`unread` says why some scans gave no member."""
    repeated = repeats(members)
    single = [member for member in members if member.name not in repeated]
    samples = {phase: own for phase in PHASES if (own := [member for member in single if member.phase == phase])}
    phase, sample = next(iter(samples.items()))
    with steps.step("trees"):
        sources = " or ".join(sorted({member.source for member in sample}))
        shapes, left_out = study_shapes(sample, name, f"Scans at {phase}, from {sources}.")
    left_out |= {member.name: f"it is a scan at {member.phase}" for member in single if member.phase != phase}
    left_out |= {case: f"it is the same subject and phase as {first}" for case, first in repeated.items()} | unread
    maps: dict[tuple[str, Metric], BarcodeMap | None] = {}
    with steps.step("barcodes") as advance:
        for kind, metric in MAPS:
            maps[kind, metric] = map_barcodes(
                members, kind, metric, lambda share: advance((len(maps) + share) / len(MAPS))
            )
    with steps.step("statistics"):
        tests, correlated = group_tests(samples), correlations(samples, clinical.columns if clinical else [])

    counts = {
        "Scans that gave no case, or whose case cannot be read": len(unread),
        "Later scans of one subject in one phase, which the tests and the atlas leave out": len(repeated),
    }
    if clinical:
        counts |= {
            "Rows of the clinical table that match no case": len(clinical.unmatched),
            "Cases with no row in the clinical table": sum(not member.record for member in members),
            "Cases whose row has no group": sum(
                bool(clinical.titles.group and m.record and not m.group) for m in members
            ),
        }
    warnings = [f"{what}: {count:,}." for what, count in counts.items() if count]
    if len(made := Counter(member.source for member in members)) > 1:
        ways = ", ".join(f"{count} from {source}" for source, count in made.most_common())
        warnings.append(f"The masks were made in different ways, which changes how deep a tree is: {ways}.")
    if shapes is None:
        warnings.append(f"There is no atlas, because fewer than {MIN_TREES} trees have every segmental bronchus.")
    warnings += clinical.warnings if clinical else []
    return Study(
        name, members, clinical, samples, shapes, dict(sorted(left_out.items())), maps, tests, correlated, warnings
    )
