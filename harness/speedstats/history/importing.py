"""Tells which kind of file it is given, and places it in time."""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from speedstats.history.from_comment import from_comment
from speedstats.history.from_result import from_result
from speedstats.history.from_tipc import SpeedFile, from_tipc
from speedstats.history.records import Upload
from speedstats.inputs import reading, result_file
from speedstats.revisions.git import find_commit
from speedstats_reports.result import Result


@dataclass(frozen=True)
class Placement:
    """What the user says about a file. The commit and the date go before the file's own."""

    commit: str | None = None
    date: datetime | None = None
    machine: str | None = None  # for files that name none


def read_upload(path: Path, placement: Placement) -> Upload:
    file = result_file(path)
    with reading(file) as content:
        if not content.lstrip().startswith("{"):
            upload = from_comment(content)
        elif "ips" in (parsed := json.loads(content)):
            upload = from_tipc(SpeedFile.model_validate(parsed), file.name)
        else:
            upload = from_result(Result.model_validate(parsed))

    if placement.commit:
        upload.commit = placement.commit
    if (placement.commit or not upload.date) and upload.commit and (known := find_commit(upload.commit)):
        upload.commit, upload.date = known.commit, known.date
    upload.date = placement.date or upload.date
    for series, _ in upload.points:
        series.machine = series.machine or placement.machine
    return upload
