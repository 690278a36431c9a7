"""The main job, from a scan to a case folder. The command line and Slicer are fronts on these functions."""

from __future__ import annotations

import functools
import hashlib
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repair import __version__
from repair.analysis.job import AnalysisOptions, analyse_and_write
from repair.case import Case, check_replaceable, read_inputs, read_sources
from repair.errors import InputError
from repair.gaps.corners import corner_links
from repair.gaps.pieces import Pieces
from repair.imaging.chest import Chest, find_chest
from repair.imaging.files import Scan, as_stored, read_mask, read_scan
from repair.imaging.limits import has_thick_slices
from repair.imaging.masks import mask_on_grid
from repair.imaging.volume import LPS, Volume
from repair.phantom import make_phantom
from repair.progress import Listener, Steps
from repair.segment.catalog import BUILT_IN, find_model

if TYPE_CHECKING:
    from repair.segment.model import Model


@dataclass(frozen=True)
class Settings:
    """How to run the network. `step` is a share of the window; `None` chooses it by the model.

    `deep` sharpens a smooth scan for the network, which then follows fainter branches.
    """

    model: str | Path = BUILT_IN
    device: str = "auto"
    step: float | None = None
    mirror: bool = False
    lumen: str | None = None
    deep: bool = False

    def __post_init__(self) -> None:
        if self.step is not None and not 0.1 <= self.step <= 1:
            raise InputError(f"expected a step from 0.1 to 1, got {self.step}")


DEFAULTS, USUAL_ANALYSIS = Settings(), AnalysisOptions()
_NOTABLE_CUT_CM2 = 100  # about half of a cross-section of both lungs


def run(
    scan: str | Path,
    output: str | Path,
    mask: str | Path | None = None,
    settings: Settings = DEFAULTS,
    listener: Listener | None = None,
    options: AnalysisOptions = USUAL_ANALYSIS,
    series: int | None = None,
) -> Case:
    """Segment `scan`, or take `mask` as its segmentation; repair and analyse it; and write the case to `output`.

    `series` picks a DICOM series by its number.
    """
    given = None if mask is None else Path(mask)
    return _run(lambda: read_scan(Path(scan), series), Path(output), given, settings, listener, options)


def demo(
    output: str | Path,
    settings: Settings = DEFAULTS,
    listener: Listener | None = None,
    options: AnalysisOptions = USUAL_ANALYSIS,
) -> Case:
    """`run` on a generated phantom, whose CT is kept in the case as phantom.nii.gz."""
    return _run(lambda: Scan(make_phantom().ct, []), Path(output), None, settings, listener, options, "phantom.nii.gz")


def analyze(
    source: str | Path,
    output: str | Path | None = None,
    scan: str | Path | None = None,
    listener: Listener | None = None,
    options: AnalysisOptions = USUAL_ANALYSIS,
    series: int | None = None,
) -> Case:
    """Recompute all that follows from a case's review; or, with an `output`, make a case of a mask as it is.

    With a `scan`, the walls and the lungs are measured on it.
    """
    source, steps = Path(source), Steps(listener)
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_dir() == (output is not None):
        raise InputError(
            "a case is analysed in its own folder: leave out -o"
            if output
            else "a mask needs a folder for its case: add -o CASE"
        )
    with steps.step("read"):
        if output is None:
            folder, sources, case = source, read_sources(source), read_inputs(source)
        else:
            check_replaceable(folder := Path(output))
            sources, case = None, _case_of_mask(read_mask(source))
        ct = read_scan(Path(scan), series).ct if scan else None
    found = (ct, find_chest(ct)) if ct else None
    if found and output:
        case = replace(case, warnings=_warnings(*found, []))
    return analyse_and_write(case, folder, sources, found, options, steps)


def _case_of_mask(mask: Volume) -> Case:
    root, links = corner_links(Pieces(as_stored(mask)))
    return Case(mask, mask, links, root, {"model": None, "settings": {}, "versions": _versions()}, [])


def _versions(*packages: str) -> dict[str, str]:
    installed = {name: version(name) for name in ("numpy", "scipy", "SimpleITK", "gudhi", *packages)}
    return {"repair": __version__, "python": platform.python_version(), **installed}


def _run(
    load: Callable[[], Scan],
    output: Path,
    mask: Path | None,
    settings: Settings,
    listener: Listener | None,
    options: AnalysisOptions,
    keep_ct_as: str | None = None,
) -> Case:
    check_replaceable(output)
    model_folder = find_model(settings.model)
    steps = Steps(listener)
    # Importing torch takes as long as reading a scan, so the two share the wait.
    with ThreadPoolExecutor(1) as background:
        loading = background.submit(_load_model, None if mask else model_folder, settings.lumen)
        with steps.step("read"):
            scan = load()
            given, warnings = mask_on_grid(read_mask(mask), scan.ct) if mask else (None, [])
            warnings = scan.warnings + warnings
            ct = scan.ct.oriented(LPS)  # so that the file's axis order cannot change the result
        with steps.step("lungs"):
            chest = find_chest(ct)
        model = loading.result()

    provenance: dict[str, Any] = {"model": None, "settings": {}}
    if model:
        with steps.step("segment") as advance:
            initial, provenance, more = segment_airways(ct, chest, model, settings, advance)
            warnings += more
    elif given:
        initial = given.oriented(LPS)

    with steps.step("repair"):
        from repair.gaps.classifier import load_classifier, weights_for
        from repair.gaps.proposal import find_root, propose_links

        pieces = Pieces(initial)
        root = find_root(pieces, chest)
        classifier = weights_for(model_folder)
        links = propose_links(ct, pieces, chest, root, load_classifier(classifier))

    def inspect(airways: Volume) -> list[str]:
        missed = chest.lungs_missed_by(airways)
        if model and len(missed) == 2:
            raise InputError(
                "what looked like the trachea leads into neither lung: the scan must show the carina, "
                "and its header must say correctly which way the head lies"
            )
        return _warnings(ct, chest, missed)

    provenance |= {
        "versions": _versions("torch", "nnunetv2"),
        "gap_classifier_sha256": hashlib.sha256(classifier.read_bytes()).hexdigest(),
    }
    initial = scan.ct.with_array(initial.oriented(scan.ct.affine).array)
    case = Case(initial, initial, links, root, provenance, warnings)
    return analyse_and_write(
        case, output, None, (ct, chest), options, steps, {keep_ct_as: scan.ct} if keep_ct_as else {}, inspect
    )


def _load_model(folder: Path | None, lumen: str | None) -> Model | None:
    import repair.gaps.proposal  # noqa: F401

    if folder is None:
        return None
    return _model_as_of(folder.absolute(), lumen, max(path.stat().st_mtime_ns for path in folder.rglob("*")))


@functools.lru_cache(maxsize=1)
def _model_as_of(folder: Path, lumen: str | None, last_change: int) -> Model:
    """A process that runs many scans loads its model once, unless the model's files change."""
    from repair.segment.model import load_model

    return load_model(folder, lumen)


def segment_airways(
    ct: Volume, chest: Chest, model: Model, settings: Settings, advance: Callable[[float], None] = lambda share: None
) -> tuple[Volume, dict[str, Any], list[str]]:
    """The initial mask, its provenance and its warnings. `ct` lies closest to LPS."""
    from repair.gaps.leaks import without_leaks
    from repair.gaps.threads import LENIENCE, mended
    from repair.segment.hardware import choose_hardware, within_memory
    from repair.segment.runner import default_step, segment
    from repair.segment.sharpening import sharpened

    step = settings.step or default_step(model)
    # A network with instance norm depends on what each window holds, so it keeps nnU-Net's own windows.
    landmark = chest.carina(ct) if model.window_independent else None
    shown, amount = sharpened(ct, chest) if settings.deep else (ct, 0.0)
    prediction, hardware, warnings = within_memory(
        lambda hardware: segment(shown, chest.region, model, hardware, step, settings.mirror, advance, landmark),
        choose_hardware(settings.device),
    )
    provenance = {
        "model": {"name": Path(settings.model).name, "sha256": model.sha256, "folds": len(model.folds)},
        "settings": {
            "device": hardware.device.type,
            "precision": str(hardware.dtype).removeprefix("torch."),
            "step": step,
            "mirror": settings.mirror,
            "lumen": settings.lumen,
            "deep": settings.deep,
            "sharpening": amount,
        },
    }
    if settings.deep and not amount:
        warnings.append("The scan is too grainy for the deep setting, so this is the usual tree.")
    mask, about_leaks = without_leaks(ct, mended(ct, prediction.mask, prediction.likely(LENIENCE)), chest)
    return mask.to_mask(), provenance, warnings + about_leaks


def _warnings(ct: Volume, chest: Chest, missed_lungs: list[str]) -> list[str]:
    warnings = []
    if has_thick_slices(ct):
        warnings.append(f"Slices are {ct.spacing.max():.3g} mm apart, so thin airways will be missing.")
    if chest.cut_cm2 > _NOTABLE_CUT_CM2:
        warnings.append("The lungs run out of the scan, so the tree and its measures cover only part of them.")
    if chest.pleural_ml:
        warnings.append(
            f"About {round(chest.pleural_ml, -1):.0f} mL of air along the chest wall holds no vessel, as in a "
            "pneumothorax. The lungs' volume and density leave it out."
        )
    warnings += [
        f"The tree does not reach the {side} lung. Look for an obstruction or a missed link in its main bronchus."
        for side in missed_lungs
    ]
    return warnings
