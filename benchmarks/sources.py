"""The public data files, hash-checked: from the folder that CFREG_DATA names, else downloaded to a cache."""

import os
from pathlib import Path
from typing import NamedTuple

import pooch


class Source(NamedTuple):
    path: str
    url: str
    sha256: str


_GITHUB = "https://raw.githubusercontent.com"
_LE_QUY = f"{_GITHUB}/tailequy/fairness_dataset"
# No commit is known to hold the law school and AER files as hashed here, so those follow a branch.
_AER = "https://vincentarelbundock.github.io/Rdatasets/csv/AER"
_AEQUITAS = (
    "https://raw.githubusercontent.com/dssg/aequitas/4dc71c69cdf15f3dfa53638665d722f5f1763bad/datasets/FolkTables"
)

SOURCES = {
    "compas": Source(
        "compas/compas-scores-two-years.csv",
        f"{_GITHUB}/propublica/compas-analysis/bafff5da3f2e45eca6c2d5055faad269defd135a/compas-scores-two-years.csv",
        "c451db85908b2f7fef1d83203bedf6b71ecda0d5af468d82ae62178f91d0cc7d",
    ),
    "dutch": Source(
        "dutch/dutch_census_2001.arff",
        f"{_LE_QUY}/43157fba374c1722daf209f493438a44620fa496/Dutch_census/dutch_census_2001.arff",
        "0e7e3f32668919c239db820f625815e1ea834c71402cdea595e03ef08c8616ef",
    ),
    "law_school": Source(
        "law_school/law_dataset.arff",
        f"{_LE_QUY}/refs/heads/main/Law_school/law_dataset.arff",
        "930c60e0479b742f64cbb64453da0048f7c3a390add3dd79cfacd94889d296bf",
    ),
    "hmda": Source(
        "hmda/HMDA.csv", f"{_AER}/HMDA.csv", "d142067a4bad8835339f562f57dd2b402e9a5ba7f3b77238d72f0f4efa6fee54"
    ),
    "cps": Source(
        "cps/CPSSW8.csv", f"{_AER}/CPSSW8.csv", "908a60fa4fb5f12d6dad1e5beb2181e5da606346b75046f41f0316572bcfaf27"
    ),
    "snippets": Source(
        "vader/hutto_ICWSM_2014.tar.gz",
        f"{_GITHUB}/cjhutto/vaderSentiment/18c86513ea60b02fce8f3b1b598da43042d91b08"
        "/additional_resources/hutto_ICWSM_2014.tar.gz",
        "d5bb07d87474b3eb8d30b4deccbc23f19d742a6c5718fbacc65485b70b95c5fa",
    ),
    "acs": Source(
        "acs/ACSIncome.test.parquet",
        f"{_AEQUITAS}/ACSIncome.test.parquet",
        "050a84d27232b70c14992ce996c9cd04fa1c6eccc8e1394760b6de3e01de9fc5",
    ),
    "acs-train": Source(
        "acs/ACSIncome.validation.parquet",
        f"{_AEQUITAS}/ACSIncome.validation.parquet",
        "cbe16ab9be0996473f132d3a7fafe456e7db6cb3b63c4d1fcc74e3e92b0bcef2",
    ),
}


class Unavailable(OSError):
    """A data file is neither on this machine nor reachable, or is not the published one."""


def fetch(source: Source, cache: Path | None = None) -> Path:
    folder = os.environ.get("CFREG_DATA")
    if folder and (local := Path(folder, source.path)).exists():
        if pooch.file_hash(str(local)) != source.sha256:
            raise Unavailable(f"{local} is not the published file: its SHA-256 differs. Replace it from {source.url}.")
        return local
    target = Path(cache or pooch.os_cache("cfreg"), source.path)
    try:
        return Path(pooch.retrieve(source.url, source.sha256, fname=target.name, path=target.parent))
    except OSError as error:
        raise Unavailable(
            f"Cannot download {source.url} ({type(error).__name__}). If this machine is offline, fetch the file "
            f"elsewhere, save it as FOLDER/{source.path}, and set CFREG_DATA=FOLDER."
        ) from error
    except ValueError as error:  # how pooch reports a wrong hash
        raise Unavailable(
            f"{source.url} no longer serves the published file: its SHA-256 differs from {source.sha256}. Find a copy "
            f"with that hash, save it as FOLDER/{source.path}, and set CFREG_DATA=FOLDER."
        ) from error
