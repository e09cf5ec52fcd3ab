"""The URL and hash of each public table, and the lookup or download of a local copy."""

import os
import zipfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from evenhand.core.exceptions import InputError
from evenhand.core.utils.resources import PACKAGED_DATA

DATA_VARIABLE = "EVENHAND_DATA"
CACHE_VARIABLE = "EVENHAND_CACHE"

UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Source:
    """A published file. Where `url` is a zip archive, `sha256` is that of its `member`."""

    path: str
    url: str
    sha256: str
    member: str | None = None


ADULT_TRAIN = Source(
    "adult/adult.data",
    f"{UCI}/adult/adult.data",
    "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
)
ADULT_TEST = Source(
    "adult/adult.test",
    f"{UCI}/adult/adult.test",
    "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
)
COMPAS = Source(
    "compas/compas-scores-two-years.csv",
    f"{GITHUB}/propublica/compas-analysis/bafff5da3f2e45eca6c2d5055faad269defd135a"
    "/compas-scores-two-years.csv",
    "c451db85908b2f7fef1d83203bedf6b71ecda0d5af468d82ae62178f91d0cc7d",
)
DUTCH = Source(
    "dutch/dutch.csv",
    f"{GITHUB}/tailequy/fairness_dataset/abb5a18b822ba56a221c5311082e192e85000b95"
    "/experiments/data/dutch.csv",
    "c0e1df7e2ca07fa84aa99b5565c7b782a381e2fab377648a6d920174d04ce090",
)
BANK = Source(
    "bank/bank-additional-full.csv",
    f"{UCI}/00222/bank-additional.zip",
    "74adfc578bf77a7ff4bb1ba4a9f8709d9e3c6907342959c2c8416847e0afb4d8",
    member="bank-additional/bank-additional-full.csv",
)
COMMUNITIES = Source(
    "communities/communities.data",
    f"{UCI}/communities/communities.data",
    "09e0b5c07eae24c1efab19b2edee05e160e7f5743b6f31e31eec3d73624da2ea",
)
DROPOUT = Source(
    "dropout/data.csv",
    f"{GITHUB}/stat301-2-2024-winter/final-project-2-elizabethson"
    "/cb805cfb17eed51a629771b99f39566756f69e1a/data/data.csv",
    "3ef126de5cefff26eb11fbb4237f1a1401cb64b488e2f1d598c23cedeb4c45ae",
)
LAW_SCHOOL = Source(
    "law_school/lawschool.csv",
    f"{GITHUB}/steven7woo/fair_regression_reduction/7650cb6/data/lawschool.csv",
    "417f7e65505e87cfc2b952b8b06287f02bcc1702508315e8a8d843b046e59606",
)

SOURCES = {
    "adult": [ADULT_TRAIN, ADULT_TEST],
    "compas": [COMPAS],
    "dutch": [DUTCH],
    "bank": [BANK],
    "communities": [COMMUNITIES],
    "dropout": [DROPOUT],
    "law_school": [LAW_SCHOOL],
}


def locate_source(source: Source) -> Path:
    """Return a plain or gzipped copy in `EVENHAND_DATA` or the package, or else a download.

    Setting the variable disables downloads. Its files are not checked against `source.sha256`,
    because a valid copy may differ, such as ProPublica's file without names and birth dates.
    """
    data_directory = os.environ.get(DATA_VARIABLE)
    for directory in [Path(data_directory), PACKAGED_DATA] if data_directory else [PACKAGED_DATA]:
        for path in (directory / source.path, directory / f"{source.path}.gz"):
            if path.is_file():
                return path
    if data_directory:
        raise InputError(
            f"{DATA_VARIABLE} is {data_directory}, which lacks {source.path}. "
            f"{_format_advice(source)}"
        )
    return download_source(source)


def download_source(source: Source) -> Path:
    """Return the cached file, downloading it if necessary. A file with another hash is deleted."""
    import pooch

    def fetch_member(url: str, target: str, *_: Any) -> None:
        archive = BytesIO()
        pooch.HTTPDownloader()(url, archive, None)
        Path(target).write_bytes(zipfile.ZipFile(archive).read(str(source.member)))

    cache_path = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("evenhand")) / source.path
    try:
        return Path(
            pooch.retrieve(
                source.url,
                f"sha256:{source.sha256}",
                fname=cache_path.name,
                path=cache_path.parent,
                downloader=fetch_member if source.member else None,
            )
        )
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Could not download {source.path} ({error}). {_format_advice(source)}"
        ) from None


def _format_advice(source: Source) -> str:
    origin = f"{source.member} from {source.url}" if source.member else source.url
    return (
        f"Save {origin} as DIRECTORY/{source.path} (or gzipped, with .gz added) "
        f"and set {DATA_VARIABLE}=DIRECTORY."
    )
