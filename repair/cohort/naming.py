"""What a case's name says: whose it is, and in which phase of breathing."""

import re
import unicodedata
from typing import Literal

from repair.cohort.finding import without_suffix

Phase = Literal["inspiration", "expiration"]
Key = tuple[str, ...]

_PHASE_WORDS: dict[Phase, set[str]] = {
    "inspiration": {"in", "ins", "insp", "inspir", "inspiration", "inspiratory", "inhale"},
    "expiration": {"ex", "exp", "exsp", "expir", "expiration", "exspiration", "expiratory", "exhale"},
}


def key_of(name: str) -> Key:
    """
    >>> key_of(" Site-1/P007.nii.gz")
    ('site', '1', 'p007')
    """
    return tuple(re.findall(r"[^\s_/\\-]+", unicodedata.normalize("NFKC", without_suffix(name)).casefold()))


def keys_in(name: str) -> list[Key]:
    """The identifiers that a case of this name may have, the longest first.

    Digits alone count only as the name's first number, since a later one is a series or a date.

    >>> ["_".join(key) for key in keys_in("ct_007_3")]
    ['ct_007_3', 'ct_007', '007_3', '007', 'ct']
    """
    words = key_of(name)
    runs = [
        words[first:last]
        for first in range(len(words))
        for last in range(first + 1, len(words) + 1)
        if not ("".join(words[first:last]).isdigit() and re.search(r"\d", "".join(words[:first])))
    ]
    return sorted(runs, key=lambda run: (-len(run), not re.search(r"\d", "".join(run))))


def phase_in(text: str) -> Phase | None:
    """The shortest forms count only at the end.

    >>> phase_in("007_EXP"), phase_in("007_in"), phase_in("experiment_7"), phase_in("ex-smokers_7")
    ('expiration', 'inspiration', None, None)
    """
    found = re.findall(r"[^\W\d_]+", text.casefold())
    words = {word for word in found if len(word) > 2 or text.casefold().endswith(word)}
    named = [phase for phase, own in _PHASE_WORDS.items() if own & words]
    return named[0] if len(named) == 1 else None
