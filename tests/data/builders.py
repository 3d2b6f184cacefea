"""Small generated datasets in each layout, and clouds in each file format."""

import json
import pickle
from functools import partial

import h5py
import numpy as np
import trimesh
from pypcd4 import Encoding, PointCloud

from harness.data.benchmarks.modelnet import CLASSES
from harness.data.benchmarks.modelnet_c import NAMES

POINT_ENDINGS = (".npy", ".npz", ".txt", ".xyz", ".pts", ".csv", ".ply", ".pcd")
MESH_ENDINGS = (".off", ".obj", ".stl", ".ply")
CAR, TABLE = "02958343", "04379243"


def cloud(seed=0, points=32, columns=3):
    return np.random.default_rng(seed).normal(size=(points, columns)).astype(np.float32)


def clouds(count, points=32, seed=0):
    return np.stack([cloud(seed + index, points) for index in range(count)])


def unit_sphere(points):
    centred = points[:, :3] - points[:, :3].mean(axis=0, dtype=np.float64)
    return centred / np.linalg.norm(centred, axis=1).max()


def in_order(points):
    return points[np.argsort(points[:, 0])]


def modelnet_c(folder):
    for index, name in enumerate(NAMES):
        with h5py.File(new(folder / f"{name}.h5"), "w") as file:
            file["data"], file["label"] = np.random.default_rng(index).random((7, 20 + index, 3)), np.zeros((7, 1))
    return folder


def new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_cloud(path, points):
    ending = new(path).suffix.lower()
    with path.open("wb") as file:
        if ending == ".npy":
            np.save(file, points)
        elif ending == ".npz":
            np.savez(file, points=points)
        elif ending == ".ply":
            file.write(trimesh.PointCloud(points).export(file_type="ply"))
        elif ending == ".pcd":
            PointCloud.from_xyz_points(points).save(file, Encoding.BINARY)
        else:
            np.savetxt(file, points, fmt="%.9g", delimiter="," if ending == ".csv" else " ")
    return path


def write_box(path, extents=(1, 2, 4), **options):
    trimesh.creation.box(extents).export(new(path), **options)
    return path


def write_folder(folder, *files, points=32):
    for seed, file in enumerate(files):
        write_cloud(folder / file, cloud(seed, points))
    return folder


def write_h5(path, **arrays):
    with h5py.File(new(path), "w") as file:
        file.update(arrays)


def write_pickle(path, content, protocol=4):
    new(path).write_bytes(pickle.dumps(content, protocol))
    return path


def modelnet_hdf5(folder, count=2, points=32, prefix="ply_data_"):
    for seed, shard in enumerate(("train0", "train1", "test0")):
        labels = np.resize(np.array([[8], [15]], np.uint8), (count, 1))
        write_h5(folder / f"{prefix}{shard}.h5", data=clouds(count, points, seed * count), label=labels)
    (folder / "shape_names.txt").write_text("\n".join(CLASSES))


def _modelnet_ids(count):
    ids = [f"{('chair', 'flower_pot')[index % 2]}_{index:04}" for index in range(3 * count)]
    return {"train": ids[: 2 * count], "test": ids[2 * count :]}


def modelnet_text(folder, count=2, points=32):
    for split, ids in _modelnet_ids(count).items():
        new(folder / f"modelnet40_{split}.txt").write_text("\n".join(ids))
        for name in ids:
            np.savetxt(new(folder / name[:-5] / f"{name}.txt"), cloud(int(name[-4:]), points, 6), "%.6f", ",")


def modelnet_dat(folder, count=2, points=32):
    for split, ids in _modelnet_ids(count).items():
        new(folder / f"modelnet40_{split}.txt").write_text("\n".join(ids))
        labels = [np.array([CLASSES.index(name[:-5])], np.int32) for name in ids]
        shapes = [cloud(int(name[-4:]), points, 6) for name in ids]
        write_pickle(folder / f"modelnet40_{split}_8192pts_fps.dat", [shapes, labels])


def modelnet_off(folder, count=2, points=None):
    for split, ids in _modelnet_ids(count).items():
        for name in ids:
            write_box(folder / name[:-5] / split / f"{name}.off", (1, 2, 30 + int(name[-4:])))


def scanobjectnn(folder, count=2, points=32, classes=1):
    """Each file's first label tells the file."""
    for label, (place, suffix) in enumerate(
        (place, suffix)
        for place in ("main_split", "main_split_nobg", "split1")
        for suffix in ("", "_augmentedrot_scale75")
    ):
        for seed, split in enumerate(("training", "test")):
            path = folder / place / f"{split}_objectdataset{suffix}.h5"
            write_h5(path, data=clouds(count, points, seed * count), label=label + np.arange(count) % classes)


def shapenetpart_hdf5(folder, count=2, points=32):
    for seed, shard in enumerate(("train0", "val0", "test0")):
        labels = np.resize([[3], [15]], (count, 1))
        parts = np.where(labels == 3, 8, 47) + np.arange(points) % 3
        write_h5(folder / f"ply_data_{shard}.h5", data=clouds(count, points, seed * count), label=labels, pid=parts)


def _part_shapes(folder, count, points):
    """Cars and tables of differing sizes, of which the first is in both the training and the validation list."""
    shapes = [((CAR, TABLE)[index % 2], f"model{index}", cloud(index, points + index, 6)) for index in range(3 * count)]
    splits = {"train": shapes[:count], "val": shapes[:1] + shapes[count : 2 * count], "test": shapes[2 * count :]}
    for split, members in splits.items():
        names = [f"shape_data/{synset}/{model}" for synset, model, _ in members]
        new(folder / "train_test_split" / f"shuffled_{split}_file_list.json").write_text(json.dumps(names))
    return shapes


def shapenetpart_text(folder, count=2, points=32):
    for synset, model, rows in _part_shapes(folder, count, points):
        parts = (8 if synset == CAR else 47) + np.arange(len(rows)) % 3
        np.savetxt(new(folder / synset / f"{model}.txt"), np.column_stack([rows, parts]), "%.6f")


def shapenetpart_pts(folder, count=2, points=32):
    for synset, model, rows in _part_shapes(folder, count, points):
        np.savetxt(new(folder / synset / "points" / f"{model}.pts"), rows[:, :3], "%.6f")
        np.savetxt(new(folder / synset / "points_label" / f"{model}.seg"), 1 + np.arange(len(rows)) % 3, "%d")


def shapenet55_npy(folder, count=2, points=32, lists="."):
    names = [f"{(TABLE, CAR)[index % 2]}-model-{index}.npy" for index in range(3 * count)]
    write_folder(folder / "shapenet_pc", *names, points=points)
    if lists:
        new(folder / lists / "train.txt").write_text("\n".join(names[: 2 * count]))
        new(folder / lists / "test.txt").write_text("\n".join(names[2 * count :]))


def shapenet55_npz(folder, count=2, points=32):
    for split, size, seed in (("train", 2 * count, 0), ("test", count, 2 * count)):
        np.savez(new(folder / f"shapenet_{split}.npz"), data=clouds(size, points, seed), labels=np.resize([1, 0], size))


def folds(folder, way=5, shot=10, points=8, name="{way}way_{shot}shot"):
    for fold in range(10):

        def rows(count, seed):
            return [(cloud(seed + i, points, 6), i % way, np.int32(39 - i % way)) for i in range(way * count)]

        content = {"train": rows(shot, 1000 * fold), "test": rows(20, 1000 * fold + 500)}
        write_pickle(folder / name.format(way=way, shot=shot) / f"{fold}.pkl", content)


LAYOUTS = {  # benchmark, its usual folder, builder
    "modelnet-hdf5": ("modelnet40", "modelnet40_ply_hdf5_2048", modelnet_hdf5),
    "modelnet-hdf5-2048": ("modelnet40", "modelnet40_hdf5_2048", partial(modelnet_hdf5, prefix="")),
    "modelnet-text": ("modelnet40", "ModelNet/modelnet40_normal_resampled", modelnet_text),
    "modelnet-dat": ("modelnet40", "data/ModelNet/modelnet40_normal_resampled", modelnet_dat),
    "modelnet-off": ("modelnet40", "ModelNet40/raw", modelnet_off),
    "scanobjectnn": ("scanobjectnn-pb-t50-rs", "ScanObjectNN/h5_files", scanobjectnn),
    "shapenetpart-hdf5": ("shapenetpart", "hdf5_data", shapenetpart_hdf5),
    "shapenetpart-text": ("shapenetpart", "shapenetcore_partanno_segmentation_benchmark_v0_normal", shapenetpart_text),
    "shapenetpart-pts": ("shapenetpart", "shapenetcore_partanno_segmentation_benchmark_v0", shapenetpart_pts),
    "shapenet55-npy": ("shapenet55", "ShapeNet55", shapenet55_npy),
    "shapenet55-npz": ("shapenet55", "ShapeNet55", shapenet55_npz),
}


def build(root, layout, **sizes):
    """Returns the benchmark's name and its folder."""
    name, place, builder = LAYOUTS[layout]
    builder(root / place, **sizes)
    return name, root / place
