"""`data`, `data fetch` and `data import`. Every download here comes from a server on the loopback interface."""

import hashlib
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from harness.cli.data import app
from harness.data.benchmarks import modelnet_c
from harness.data.catalog import data_folder, load_dataset, published_folds
from harness.data.downloads import DOWNLOADS
from harness.errors import HarnessError
from tests.data import builders

ARCHIVE = "modelnet40_ply_hdf5_2048.zip"


class Mirrors(BaseHTTPRequestHandler):
    """The first part of a path says how the mirror behaves."""

    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        self.server.asked.append(behaviour)
        if behaviour == "gone" or name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        if behaviour != "unsized":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[:-9], "corrupt": content[::-1]}.get(behaviour, content))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Takes the place of every real address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Mirrors) as server:
        server.files, server.asked, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        for name, download in DOWNLOADS.items():
            monkeypatch.setitem(DOWNLOADS, name, replace(download, mirrors=(f"{server.url}/gone",)))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def offer(server, name, files, *behaviours):
    server.files.update(files)
    checksums = {file: ("md5:0", f"md5:{hashlib.md5(content).hexdigest()}") for file, content in files.items()}
    DOWNLOADS[name] = replace(DOWNLOADS[name], files=checksums, mirrors=tuple(f"{server.url}/{b}" for b in behaviours))


def packed(tmp_path, name, builder, inside=".", kind="zip"):
    builder(tmp_path / "source" / name / inside)
    return Path(shutil.make_archive(tmp_path / name, kind, tmp_path / "source" / name))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".incoming.lock")


@pytest.fixture
def modelnet(tmp_path):
    return {ARCHIVE: packed(tmp_path, "modelnet", builders.modelnet_hdf5, "modelnet40_ply_hdf5_2048").read_bytes()}


def test_fetch_goes_through_the_mirrors_once(server, modelnet):
    offer(server, "modelnet40", modelnet, "gone", "cut", "corrupt", "unsized", "spare")
    assert "modelnet40: present" in run("fetch", "modelnet40").output
    assert len(load_dataset("modelnet40", data_folder(None)).train) == 4
    run("fetch", "modelnet40")
    assert server.asked == ["gone", "cut", "corrupt", "unsized"]


@pytest.mark.parametrize(
    ("behaviour", "message"), [("gone", "HTTP 404"), ("cut", "cut short"), ("corrupt", "has checksum")]
)
def test_a_failed_download_leaves_nothing(server, modelnet, tmp_path, behaviour, message):
    offer(server, "modelnet40", modelnet, behaviour)
    with pytest.raises(HarnessError, match=rf"{message}.*\n.*data import"):
        run("fetch", "modelnet40", "--data", tmp_path / "data")
    assert visible(tmp_path / "data") == []


def test_what_a_killed_fetch_left_is_not_data_and_is_cleared(server, modelnet, tmp_path):
    builders.modelnet_hdf5(tmp_path / "data" / ".incoming" / "modelnet40_ply_hdf5_2048")
    assert "modelnet40: missing" in run("--data", tmp_path / "data").output
    offer(server, "modelnet40", modelnet, "gone")
    run("--data", tmp_path / "data", "fetch", "modelnet40", "--mirror", f"{server.url}/mine/")
    assert (visible(tmp_path / "data"), server.asked) == (["modelnet40_ply_hdf5_2048"], ["mine"])


def test_one_failure_does_not_stop_the_other_downloads(server, modelnet):
    offer(server, "modelnet40", modelnet, "good")
    with pytest.raises(HarnessError, match="Could not download shapenetcore"):
        run("fetch", "shapenetpart", "modelnet40")
    assert data_folder(None) is not None


@pytest.mark.parametrize(("name", "message"), [("scanobjectnn-obj-bg", "Accept its terms"), ("typo", "Choose from")])
def test_fetch_checks_names_first(server, name, message):
    with pytest.raises(HarnessError, match=message):
        run("fetch", "modelnet40", name)
    assert server.asked == []


def test_shapenet55_takes_an_import_and_a_fetch(server, tmp_path):
    archive = packed(tmp_path, "ShapeNet55", lambda folder: builders.shapenet55_npy(folder, lists=None))
    assert "shapenet55: unusable" in run("import", archive).output
    lists = {"train.txt": f"{builders.TABLE}-model-0.npy".encode(), "test.txt": f"{builders.CAR}-model-1.npy".encode()}
    offer(server, "shapenet55", lists, "good")
    run("fetch", "shapenet55")
    assert load_dataset("shapenet55", data_folder(None)).train.labels.tolist() == [1]


@pytest.mark.parametrize("layout", builders.LAYOUTS)
@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_import_takes_every_layout(tmp_path, layout, kind):
    name, place, builder = builders.LAYOUTS[layout]
    archive = packed(tmp_path, "download (1)", builder, place, kind)
    assert f"{name}: present" in run("import", archive).output
    assert len(load_dataset(name, data_folder(None)).test) == 2
    assert archive.exists()


def test_import_takes_the_few_shot_folds(tmp_path):
    run("import", packed(tmp_path, "drive-download", builders.folds), "--data", tmp_path / "data")
    assert len(published_folds(tmp_path / "data", 5, 10, 0).train) == 50


@pytest.mark.parametrize("inside", [".", "modelnet_c", "pointcloud_c/modelnet_c"])
def test_import_takes_modelnet_c(tmp_path, inside):
    archive = packed(tmp_path, "download", builders.modelnet_c, inside)
    assert "ModelNet-C: present" in run("import", archive, "--data", tmp_path / "data").output
    files = modelnet_c.official_files(tmp_path / "data")
    assert [modelnet_c.read_file(file).points.shape[1] for file in files] == list(range(20, 56))


def test_status_follows_a_folder_of_modelnet_c(tmp_path):
    assert "ModelNet-C: missing\n    Optional" in run("--data", tmp_path).output
    folder = builders.modelnet_c(tmp_path / "modelnet_c")
    assert f"ModelNet-C: present\n    in {folder}" in run("--data", tmp_path, "--check").output
    (folder / "scale_3.h5").write_text("damaged")
    result = run("--data", tmp_path, "--check")
    assert result.exit_code == 1 and "scale_3.h5 is damaged" in result.output
    (folder / "scale_3.h5").unlink()
    assert "ModelNet-C: unusable" in run("--data", tmp_path).output


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-4], lambda b: b[:900] + bytes(8) + b[908:]]
)
def test_a_damaged_archive_imports_nothing(tmp_path, kind, damage):
    archive = packed(tmp_path, "h5_files", builders.scanobjectnn, kind=kind)
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(HarnessError, match="not an intact"):
        run("import", archive, "--data", tmp_path / "data")
    assert visible(tmp_path / "data") == []


def test_a_plain_tar_cut_between_two_files_imports_nothing(tmp_path):
    archive = packed(tmp_path, "h5_files", builders.scanobjectnn, kind="tar")
    with tarfile.open(archive) as whole:
        cut = whole.getmembers()[-1].offset
    archive.write_bytes(archive.read_bytes()[:cut])
    with pytest.raises(HarnessError, match="not an intact"):
        run("import", archive, "--data", tmp_path / "data")


def test_import_replaces_nothing(tmp_path):
    mine = builders.new(tmp_path / "data" / "ScanObjectNN" / "main_split_nobg" / "notes")
    mine.write_text("mine")
    with pytest.raises(HarnessError, match="already exists"):
        run("import", packed(tmp_path, "h5_files", builders.scanobjectnn), "--data", tmp_path / "data")
    assert (mine.read_text(), visible(mine.parents[1])) == ("mine", ["main_split_nobg"])


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../../../escaped", "")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../../../../escaped"))
    for name in ("a.zip", "a.tar.gz"):
        with pytest.raises(HarnessError):
            run("import", tmp_path / name, "--data", tmp_path / "data")
    assert list(tmp_path.rglob("escaped")) == []


def test_status_gives_the_next_step_and_check_reads_the_files(tmp_path):
    _, folder = builders.build(tmp_path, "modelnet-hdf5")
    output = run("--data", tmp_path, "--check").output
    assert "modelnet40 has 32 points a shape, not 2,048" in output
    assert f"shapenetpart: missing\n    Run `python -m harness data fetch shapenetpart --data {tmp_path}`" in output
    (folder / "ply_data_test0.h5").write_text("damaged")
    result = run("--data", tmp_path, "--check")
    assert (result.exit_code, "modelnet40: unusable" in result.output) == (1, True)


def test_a_folder_of_ones_own_can_be_checked(tmp_path):
    assert (
        "2 training and 0 test shapes, no labels"
        in run("--dataset", builders.write_folder(tmp_path, "a.npy", "b.npy")).output
    )
