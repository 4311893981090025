"""kernpatch for Python programs. The command line is a thin layer over these functions.

planned = api.plan("recipe.yaml", ["kernels"])
print(api.diff(planned))
report = api.apply(planned)
"""

from kernpatch.api.applying import apply, check, diff, history, prune, undo
from kernpatch.api.auditing import audit
from kernpatch.api.comparing import validate_change
from kernpatch.api.compiling import compile_edits
from kernpatch.api.planning import Plan, plan
from kernpatch.api.recording import record
from kernpatch.api.repository import OnRow, Progress, Repository
from kernpatch.api.tuning import tune
from kernpatch.api.validating import validate
from kernpatch.model.verdict import Interrupted
from kernpatch.report.model import Report

__all__ = [
    "Interrupted",
    "OnRow",
    "Plan",
    "Progress",
    "Report",
    "Repository",
    "apply",
    "audit",
    "check",
    "compile_edits",
    "diff",
    "history",
    "plan",
    "prune",
    "record",
    "tune",
    "undo",
    "validate",
    "validate_change",
]
