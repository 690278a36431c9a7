"""The main job, from a scan to a case folder. The command line and Slicer are fronts on these functions."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repair import __version__
from repair.case import Case, check_replaceable, encode_links, read_case, read_sources, update, write_case
from repair.errors import InputError
from repair.gaps.assembly import apply_links
from repair.gaps.pieces import Pieces
from repair.imaging.chest import Chest, find_chest
from repair.imaging.files import Scan, read_mask, read_scan, write_volume
from repair.imaging.volume import LPS, Volume
from repair.phantom import make_phantom
from repair.progress import Listener, Steps
from repair.segment.catalog import BUILT_IN, find_model

if TYPE_CHECKING:
    from repair.segment.model import Model

THICK_SLICE_MM = 2.0


@dataclass(frozen=True)
class Settings:
    """How to run the network. `step` is a share of the window; `None` chooses it by the model."""

    model: str | Path = BUILT_IN
    device: str = "auto"
    step: float | None = None
    mirror: bool = False
    lumen: str | None = None

    def __post_init__(self) -> None:
        if self.step is not None and not 0.1 <= self.step <= 1:
            raise InputError(f"expected a step from 0.1 to 1, got {self.step}")


DEFAULTS = Settings()


def run(
    scan: str | Path,
    output: str | Path,
    mask: str | Path | None = None,
    settings: Settings = DEFAULTS,
    listener: Listener | None = None,
) -> Case:
    """Segment `scan`, or take `mask` as its segmentation; repair the gaps; and write the case to `output`."""
    return _run(lambda: read_scan(Path(scan)), Path(output), None if mask is None else Path(mask), settings, listener)


def demo(output: str | Path, settings: Settings = DEFAULTS, listener: Listener | None = None) -> Case:
    """`run` on a generated phantom, whose CT is kept in the case as phantom.nii.gz."""
    return _run(
        lambda: Scan(make_phantom().ct, []), Path(output), None, settings, listener, keep_ct_as="phantom.nii.gz"
    )


def analyze(folder: str | Path) -> Case:
    """Rebuild a case's final mask from its decisions and edits."""
    folder = Path(folder)
    sources = read_sources(folder)
    case = read_case(folder)
    airways, links = apply_links(Pieces(case.initial), case.root, case.links, case.edits)
    with update(folder) as staging:
        write_volume(airways, staging / "airways.nii.gz")
        if links != case.links:
            (staging / "links.json").write_bytes(encode_links(links))
        if read_sources(folder) != sources:
            raise InputError(f"the review of {folder} went on while this ran, so nothing was written; run it again")
    return replace(case, airways=airways, links=links)


def _run(
    load: Callable[[], Scan],
    output: Path,
    mask: Path | None,
    settings: Settings,
    listener: Listener | None,
    keep_ct_as: str | None = None,
) -> Case:
    check_replaceable(output)
    model_folder = None if mask else find_model(settings.model)
    steps = Steps(listener)
    # Importing torch takes as long as reading a scan, so the two share the wait.
    with ThreadPoolExecutor(1) as background:
        loading = background.submit(_load_model, model_folder, settings.lumen)
        with steps.step("read"):
            scan = load()
            warnings = list(scan.warnings)
            given = _mask_on_grid(read_mask(mask), scan.ct, warnings) if mask else None
            ct = scan.ct.oriented(LPS)  # so that the file's axis order cannot change the result
        with steps.step("lungs"):
            chest = find_chest(ct)
        model = loading.result()

    provenance: dict[str, Any] = {"model": None, "settings": {}}
    if model:
        with steps.step("segment") as advance:
            initial, provenance = _segment(ct, chest, model, settings, advance)
    elif given:
        initial = given.oriented(LPS)

    with steps.step("repair"):
        from repair.gaps.classifier import WEIGHTS, load_classifier
        from repair.gaps.proposal import find_root, propose_links

        pieces = Pieces(initial)
        root = find_root(pieces, chest)
        airways, links = apply_links(pieces, root, propose_links(ct, pieces, chest, root, load_classifier()))
    missed = chest.lungs_missed_by(airways)
    if model and len(missed) == 2:
        raise InputError(
            "what looked like the trachea leads into neither lung: the scan must show the carina, "
            "and its header must say correctly which way the head lies"
        )
    warnings += _warnings(ct, missed)

    packages = {name: version(name) for name in ("numpy", "scipy", "SimpleITK", "torch", "nnunetv2")}
    provenance |= {
        "versions": {"repair": __version__, "python": platform.python_version(), **packages},
        "gap_classifier_sha256": hashlib.sha256(WEIGHTS.read_bytes()).hexdigest(),
        "seconds": dict(steps.seconds),
    }
    with steps.step("write"):
        initial, airways = (scan.ct.with_array(volume.oriented(scan.ct.affine).array) for volume in (initial, airways))
        case = Case(initial, airways, links, root, provenance, warnings)
        check_replaceable(output)  # someone may have begun a review while this ran
        write_case(case, output, {keep_ct_as: scan.ct} if keep_ct_as else None)
    return case


def _load_model(folder: Path | None, lumen: str | None) -> Model | None:
    import repair.gaps.proposal  # noqa: F401

    if folder is None:
        return None
    from repair.segment.model import load_model

    return load_model(folder, lumen)


def _segment(
    ct: Volume, chest: Chest, model: Model, settings: Settings, advance: Callable[[float], None]
) -> tuple[Volume, dict[str, Any]]:
    from repair.segment.hardware import choose_hardware
    from repair.segment.runner import default_step, segment

    hardware, step = choose_hardware(settings.device), settings.step or default_step(model)
    initial = segment(ct, chest.region, model, hardware, step, settings.mirror, advance)
    return initial, {
        "model": {"name": Path(settings.model).name, "sha256": model.sha256, "folds": len(model.folds)},
        "settings": {
            "device": hardware.device.type,
            "precision": str(hardware.dtype).removeprefix("torch."),
            "step": step,
            "mirror": settings.mirror,
            "lumen": settings.lumen,
        },
    }


def _mask_on_grid(mask: Volume, ct: Volume, warnings: list[str]) -> Volume:
    turned = mask.oriented(ct.affine)
    if turned.same_grid(ct):
        return ct.with_array(turned.array)
    resampled = mask.resampled_like(ct)
    if mask.array.any() and not resampled.array.any():
        raise InputError("the mask lies outside the CT: their headers do not place them in the same space")
    warnings.append("The mask was on another grid than the CT, and was resampled to it.")
    return resampled


def _warnings(ct: Volume, missed_lungs: list[str]) -> list[str]:
    warnings = []
    if ct.spacing.max() > THICK_SLICE_MM + 0.01:
        warnings.append(f"Slices are {ct.spacing.max():.3g} mm apart, so thin airways will be missing.")
    warnings += [
        f"The tree does not reach the {side} lung. Look for an obstruction or a missed link in its main bronchus."
        for side in missed_lungs
    ]
    return warnings
