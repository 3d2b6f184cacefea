"""Downloads of the datasets that need no agreement. Nothing is unpacked before its checksum matches."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import requests

from harness.data.archives import MIB, check_free, install, staging
from harness.data.benchmarks import shapenet55
from harness.data.benchmarks.search import LAYOUTS, candidate_folders
from harness.data.catalog import BENCHMARKS
from harness.errors import HarnessError, unknown
from harness.progress import console, progress

TIMEOUT_SECONDS = 30
HUGGING_FACE = "https://huggingface.co/datasets"
STANFORD = "https://shapenet.cs.stanford.edu/media"
POINT_JEPA = "https://raw.githubusercontent.com/Ayumu-J-S/Point-JEPA/c36b51ca20a07f3fa3c75f6b9d3bc0e29b45401c"


@dataclass(frozen=True)
class Download:
    folder: str  # what it becomes in the data folder
    files: dict[str, tuple[str, ...]]  # each file's accepted checksums, as algorithm:digest
    mirrors: tuple[str, ...]  # addresses of folders that hold the files, tried in order
    is_archive: bool = True


DOWNLOADS = {
    "modelnet40": Download(
        "modelnet40_ply_hdf5_2048",
        {
            "modelnet40_ply_hdf5_2048.zip": (
                "md5:5ae9e37d1527ff1500e41a7e9e2d50e4",
                "md5:c9ab8e6dfb16f67afdab25e155c79e59",
            )
        },
        (f"{HUGGING_FACE}/Msun/modelnet40/resolve/main", STANFORD),
    ),
    "modelnet40-resampled": Download(
        "modelnet40_normal_resampled",
        {"modelnet40_normal_resampled.tar.gz": ("md5:46ed374f8ef5f7504ec4870298772ac2",)},
        (f"{HUGGING_FACE}/Pointcept/modelnet40_normal_resampled-compressed/resolve/main",),
    ),
    "modelnet40-meshes": Download(
        "ModelNet40",
        {"ModelNet40.zip": ("md5:79bcee68fdf02f581938ba15f4cdca51",)},
        ("http://modelnet.cs.princeton.edu",),
    ),
    "shapenetpart": Download(
        "shapenetcore_partanno_segmentation_benchmark_v0_normal",
        {
            "shapenetcore_partanno_segmentation_benchmark_v0_normal.zip": (
                "sha256:0e26411700bae2da38ee8ecc719ba4db2e6e0133486e258665952ad5dfced0fe",
            )
        },
        (
            f"{HUGGING_FACE}/wangps/shapenet_segmentation/resolve/dbde146b974e1fc8628b47b1b1c4e50d8bc1a2ef",
            f"{HUGGING_FACE}/cminst/ShapeNet/resolve/main",
            "https://omnomnom.vision.rwth-aachen.de/data/point2vec/data",
            STANFORD,
        ),
    ),
    "shapenet55": Download(  # its lists only; the clouds need an agreement
        shapenet55.FETCHED_LISTS,
        {"train.txt": ("md5:d274f4ddfe8097e44402ea8c2f8d447d",), "test.txt": ("md5:62985610a62a3b8683dca616b65deabe",)},
        (f"{POINT_JEPA}/.metadata/ShapeNet55",),
        is_archive=False,
    ),
}
DEFAULT_DOWNLOADS = ("modelnet40", "shapenetpart", "shapenet55")


def fetch_all(names: list[str], folder: Path, mirror: str | None = None) -> None:
    """Fetches the named datasets, or the default ones. One failure does not stop the others."""
    for name in names:
        if name in BENCHMARKS and name not in DOWNLOADS:
            raise HarnessError(f"{name} cannot be fetched for you. {BENCHMARKS[name].how_to_get(folder)}")
        if name not in DOWNLOADS:
            raise unknown("download", name, DOWNLOADS)
    failures = []
    for name in names or DEFAULT_DOWNLOADS:
        try:
            fetch(DOWNLOADS[name], folder, mirror)
        except HarnessError as error:
            failures.append(str(error))
    if failures:
        raise HarnessError("\n".join(failures))


def fetch(download: Download, folder: Path, mirror: str | None = None) -> None:
    """Downloads and unpacks a dataset that is absent. `mirror` replaces its addresses; the checksums still apply."""
    if present := _existing_copy(download, folder):
        console.print(f"Already here: {present}")
        return
    check_free(folder / download.folder)
    with staging(folder) as scratch:
        files = scratch / "files"
        files.mkdir()
        for name, checksums in download.files.items():
            _download(files / name, (mirror,) if mirror else download.mirrors, checksums, download.is_archive)
        if download.is_archive:
            install(files / next(iter(download.files)), scratch, folder)
        else:
            files.rename(folder / download.folder)
    console.print(f"Fetched {folder / download.folder}")


def _existing_copy(download: Download, folder: Path) -> Path | None:
    if not download.is_archive:
        place = folder / download.folder
        return place if all((place / name).is_file() for name in download.files) else None
    layouts = [layout for layout in LAYOUTS if layout.usual_folder == download.folder]
    return next((place for place in candidate_folders(folder) if any(layout.is_in(place) for layout in layouts)), None)


def _download(path: Path, mirrors: tuple[str, ...], checksums: tuple[str, ...], is_archive: bool) -> None:
    algorithm = checksums[0].partition(":")[0]
    failures = []
    for url in (f"{mirror.rstrip('/')}/{path.name}" for mirror in mirrors):
        console.print(f"Downloading {url}")
        try:
            checksum = f"{algorithm}:{_stream(url, path, algorithm)}"
        except requests.RequestException as error:
            status = f"HTTP {error.response.status_code}" if error.response is not None else type(error).__name__
            failures.append(f"  {url}: failed or was cut short ({status})")
            continue
        if checksum in checksums:
            return
        failures.append(f"  {url}: has checksum {checksum}, not {' or '.join(checksums)}")
    by_hand = "run `python -m harness data import` on it" if is_archive else "put it beside shapenet_pc/"
    advice = f"Try again, give another address as --mirror, or download the file yourself and {by_hand}."
    raise HarnessError("\n".join([f"Could not download {path.name}:", *failures, advice]))


def _stream(url: str, path: Path, algorithm: str) -> str:
    """Saves a download, and returns its digest."""
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        response.raise_for_status()
        length = response.headers.get("Content-Length", "")
        with progress(f"{path.name} (MiB)", -(-int(length) // MIB) if length.isdecimal() else 0) as advance:
            shown = 0
            for chunk in response.iter_content(MIB):
                file.write(chunk)
                digest.update(chunk)
                advance(file.tell() // MIB - shown)
                shown = file.tell() // MIB
    return digest.hexdigest()
