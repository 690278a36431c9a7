"""The end of every job: assemble the tree, analyse it, and write the case."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from repair import case as cases
from repair.analysis.compute import CAVITY_ERRORS_MM, Traced, analyse, trace
from repair.atlas.atlas import STARTER, atlas_file, read_atlas
from repair.case import Case
from repair.errors import InputError
from repair.gaps.assembly import Assembler, Assembly
from repair.gaps.pieces import Pieces
from repair.imaging.chest import Chest
from repair.imaging.files import as_stored, read_labels, write_volume
from repair.imaging.lungs import lobe_boundary, measure_lungs
from repair.imaging.masks import check_in_air
from repair.imaging.volume import Volume
from repair.imaging.voxels import Voxels
from repair.progress import Steps
from repair.report.page import report
from repair.results import write_analysis, write_segments
from repair.review.evidence import blockage
from repair.tree.anatomy import LABELS
from repair.tree.centerlines import trace_centerlines
from repair.tree.ct_measures import CtMeasures, sections_along
from repair.tree.labels import label_tree


@dataclass(frozen=True)
class AnalysisOptions:
    """`lobes` is a label map; `cavity` is "approximate", "exact" or "none"; an `atlas` of `None` places nothing."""

    lobes: str | Path | None = None
    cavity: str = "approximate"
    atlas: str | Path | None = STARTER

    def __post_init__(self) -> None:
        if self.cavity not in CAVITY_ERRORS_MM:
            raise InputError(f"expected the cavity to be one of {', '.join(CAVITY_ERRORS_MM)}, got {self.cavity!r}")
        for name, path in (("lobe map", self.lobes), ("atlas", self.atlas and atlas_file(Path(self.atlas)))):
            if path and not Path(path).is_file():
                raise InputError(f"the {name} {path} does not exist")


def analyse_and_write(
    case: Case,
    folder: Path,
    sources: Mapping[str, bytes] | None,
    scan: tuple[Volume, Chest] | None,
    options: AnalysisOptions,
    steps: Steps,
    extra_volumes: Mapping[str, Volume] | None = None,
    inspect: Callable[[Volume], list[str]] = lambda airways: [],
) -> Case:
    """`sources` are the files that `case` was read from, or `None` for a new case. Its `airways` are ignored.

    `inspect` sees the final mask, and gives warnings for the case or refuses it.
    """
    new, atlas = sources is None, read_atlas(Path(options.atlas)) if options.atlas else None
    with (
        cases.update(folder, (*cases.OPTIONAL, *cases.ANALYSIS) if new else ()) as staging,
        ThreadPoolExecutor(1) as writer,
    ):
        # The masks are written while the tree is analysed.
        volumes = {"initial.nii.gz": case.initial, **(extra_volumes or {})} if new else {}
        writing = [writer.submit(write_volume, volume, staging / name) for name, volume in volumes.items()]
        with steps.step("analyze"):
            assembler = Assembler(Pieces(as_stored(case.initial) if new else case.initial), case.root, case.edits)
            assembly = assembler.assemble(case.links)
            voxels = assembler.tree(assembly)
            airways = case.initial.with_array(voxels.to_mask().array)
            result = replace(case, airways=airways, links=assembly.links, warnings=case.warnings + inspect(airways))
            writing.append(writer.submit(write_volume, result.airways, staging / "airways.nii.gz"))
            result = _with_lungs(result, voxels, scan, options)
            with trace(voxels, result.boundary, options.cavity) as traced:
                if scan and result.ct_measures:
                    sections = _sections(scan[0], traced, assembler, assembly)
                    result = replace(result, ct_measures=replace(result.ct_measures, sections=sections))
                labelling = label_tree(traced.tree, case.corrections)
                labels = np.array(list(map(LABELS.index, labelling.labels)))[traced.tree.branch_of[traced.owners]]
                writing.append(
                    writer.submit(write_segments, case.initial, voxels.indices, labels, staging / "segments.seg.nrrd")
                )
                analysis = analyse(result, assembler, traced, labelling, atlas)

        if new:
            result = replace(result, provenance=case.provenance | {"seconds": dict(steps.seconds)})
        with steps.step("write"):
            unchanged, files = {} if new else cases.encode_sources(case), cases.encode_sources(result)
            cases.write_files({name: data for name, data in files.items() if data != unchanged.get(name)}, staging)
            write_analysis(analysis, staging)
            (staging / "report.html").write_text(report(result, analysis), encoding="utf-8")
            for job in writing:
                job.result()
        if new:
            cases.check_replaceable(folder)  # someone may have begun a review while this ran
        elif cases.read_sources(folder) != sources:
            raise InputError(f"the review of {folder} went on while this ran, so nothing was written; run it again")
    return replace(result, analysis=analysis)


def _with_lungs(case: Case, tree: Voxels, scan: tuple[Volume, Chest] | None, options: AnalysisOptions) -> Case:
    """Lobes, given now or before, come before the lungs' surface. The sections are still to be measured."""
    if scan:
        check_in_air(tree.points[::20], scan[0])
        volume_ml, emphysema, surface = measure_lungs(*scan, tree)
        boundary = case.boundary if case.boundary and case.boundary.kind == "lobes" else surface
        plugs = {link.id: blockage(link, scan[0]) for link in case.links if link.label == "obstruction"}
        blockages = {str(number): (round(length, 1), round(hu)) for number, (_, length, hu) in plugs.items()}
        case = replace(
            case, ct_measures=CtMeasures(volume_ml, emphysema, np.zeros((0, 5)), blockages), boundary=boundary
        )
    if options.lobes:
        case = replace(case, boundary=lobe_boundary(read_labels(Path(options.lobes)), tree))
    return case


def _sections(ct: Volume, traced: Traced, assembler: Assembler, assembly: Assembly) -> np.ndarray:
    """Fragments are measured too, since a reviewer may join them when the CT is no longer at hand."""
    pieces = assembler.pieces
    apart = pieces.voxels.subset((~assembly.joined & ~pieces.specks)[pieces.labels])
    return np.concatenate(
        [sections_along(ct, traced.tree), *([sections_along(ct, trace_centerlines(apart))] if len(apart) else [])]
    )
