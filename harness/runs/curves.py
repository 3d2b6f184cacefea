"""The stored pretraining curves, as a frame."""

from pathlib import Path

import pandas as pd

from harness.runs.records import superseded
from harness.runs.store import Store


def curves(results: str | Path = "results") -> pd.DataFrame:
    """One row for each epoch of each current pretraining: its loss terms, seconds and any health readings."""
    records, frames = Store(Path(results).expanduser()).records(), []
    outdated = superseded(record.job for record in records)
    for record in records:
        if record.job.kind == "pretrain" and record.job.group not in outdated and record.outcome.curves:
            items = record.outcome.curves.items()
            frame = pd.DataFrame({name: values for name, values in items if not name.startswith("monitor/")})
            frame.insert(0, "epoch", frame.index + 1)
            health = pd.DataFrame({name[len("monitor/") :]: v for name, v in items if name.startswith("monitor/")})
            frame = frame.merge(health.drop(columns="seconds").astype({"epoch": int}), how="left", on="epoch")
            job = record.job.model_dump(
                include={"id", "method", "backbone", "preset", "pretrain_data", "pretrain_seed"}
            )
            frames.append(frame.assign(**job)[[*job, *frame.columns]])
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
