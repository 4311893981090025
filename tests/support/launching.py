"""Small repositories held in memory, for tests of the kernel and launch indexes."""

from kernpatch import Project
from kernpatch.analysis.launches import launches_in
from kernpatch.model.snapshot import Snapshot


def project(files):
    return Project(Snapshot.of({path: text.encode() for path, text in files.items()}))


def launches(path, text, **others):
    return launches_in(project({path: text, **others}), path)


def texts(values):
    return None if values is None else [value and value.text for value in values]
