"""The Point Cloud Library's format: text, binary or compressed."""

from pathlib import Path

import numpy as np

from harness.data.formats.columns import from_records
from harness.data.formats.meshes import parsing
from harness.data.shapes import Shape, check_point_count
from harness.errors import HarnessError

HEADER_BYTES = 65536


def read_pcd(path: Path) -> Shape:
    from pypcd4 import MetaData, PointCloud

    with path.open("rb") as file, parsing("PCD"):
        header = MetaData.parse_header(file.read(HEADER_BYTES).partition(b"\nDATA")[0].decode().splitlines())
        check_point_count(header.points)
        file.seek(0)
        records = np.atleast_1d(PointCloud.from_fileobj(file).pc_data)
        if len(records) < header.points:
            raise HarnessError(f"is truncated: it announces {header.points:,} points and holds {len(records):,}")
        if header.height > 1:  # a depth image, in which the format marks a pixel without a return by NaN
            records = records[~(np.isnan(records["x"]) & np.isnan(records["y"]) & np.isnan(records["z"]))]
        return from_records(records)
