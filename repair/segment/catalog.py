"""The models that RepAir knows by name. `download` is the only code in RepAir that uses the network."""

import hashlib
import http.client
import os
import tempfile
import urllib.request
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from repair.errors import InputError

BUILT_IN = "builtin"
BUILT_IN_FOLDER = Path(__file__).parents[1] / "assets" / "airways"


@dataclass(frozen=True)
class Download:
    description: str
    url: str
    size: int
    sha256: str


DOWNLOADS = {
    "totalsegmentator": Download(
        "TotalSegmentator's lung_vessels network (Apache-2.0), best run on a GPU",
        "https://github.com/wasserth/TotalSegmentator/releases/download/v2.5.0-weights/"
        "Dataset117_lung_airways_arteries_veins_282subj.zip",
        229_853_539,
        "bdd71e8cf8c38351cf82ead0f854b93b92ea39406633f5a9e85cc72a902fa56e",
    )
}


def models_home() -> Path:
    return Path(os.environ.get("REPAIR_MODELS") or platformdirs.user_data_path("RepAir", appauthor=False) / "models")


def is_installed(name: str) -> bool:
    return (models_home() / name).is_dir()


def find_model(name_or_folder: str | Path) -> Path:
    """The folder that holds the model's plans.json. Nothing is downloaded here."""
    if name_or_folder == BUILT_IN:
        return BUILT_IN_FOLDER
    if name_or_folder in DOWNLOADS:
        if not is_installed(str(name_or_folder)):
            raise InputError(
                f"the model {name_or_folder} is not installed: run `repair models download {name_or_folder}`"
            )
        return models_home() / name_or_folder
    if not Path(name_or_folder).is_dir():
        raise InputError(
            f"the model {name_or_folder} is neither a folder nor one of {', '.join([BUILT_IN, *DOWNLOADS])}"
        )
    return _model_under(Path(name_or_folder))


def download(name: str, progress: Callable[[float], None] = lambda share: None) -> Path:
    """Fetch, check and unpack a model beside its final place, and then rename it there."""
    source, folder = DOWNLOADS[name], models_home() / name
    if folder.is_dir():
        return folder
    by_hand = f"To do without this command, fetch {source.url}, unpack it, and pass the folder to --model."
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=folder.parent) as temporary:
        archive, digest = Path(temporary) / "model.zip", hashlib.sha256()
        try:
            with urllib.request.urlopen(source.url, timeout=60) as response, archive.open("wb") as file:
                while file.tell() <= source.size and (chunk := response.read(1 << 20)):
                    file.write(chunk)
                    digest.update(chunk)
                    progress(file.tell() / source.size)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(f"the download failed ({error}). {by_hand}") from error
        if digest.hexdigest() != source.sha256:
            raise InputError(
                f"the download has the wrong checksum ({archive.stat().st_size:,} of {source.size:,} bytes "
                f"arrived), so nothing was installed. {by_hand}"
            )
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(Path(temporary) / "unpacked")
        _model_under(Path(temporary) / "unpacked").rename(folder)
    return folder


def _model_under(folder: Path) -> Path:
    """Users pass the model's own folder, its dataset's, or the one they unpacked that into."""
    for pattern in ("plans.json", "*/plans.json", "*/*/plans.json"):
        found = sorted(path.parent for path in folder.glob(pattern))
        if len(found) > 1:
            raise InputError(f"{folder} holds several models; pass one of {', '.join(map(str, found))}")
        if found:
            return found[0]
    raise InputError(f"{folder} is not an nnU-Net v2 model folder: it has no plans.json")
