import signal
import time
from pathlib import Path

import pytest
import yaml

from kernpatch import KernpatchError, api
from support.cli import FAST_EXP, kernel

PATCHED = "grep -q __expf a.cu"


@pytest.fixture
def apply(here):
    here.write("a.cu", kernel())

    def apply(*commands, **options):
        here.write(
            "r.yaml", FAST_EXP + yaml.safe_dump({"verify": list(commands), "next_steps": ["Commit it."]})
        )
        return api.apply(api.plan("r.yaml"), compile=False, **options)

    return apply


def results(report):
    return report.status, [command.result for command in report.verify]


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    for _ in range(100):
        try:
            if stat.read_text().split()[2] == "Z":
                return False
        except OSError:
            return False
        time.sleep(0.02)
    return True


def test_commands_see_the_patched_tree_and_run_again_when_it_is_applied_already(apply):
    first = apply({"run": PATCHED, "before": "fails"})
    assert (results(first), first.next_steps) == (("applied", ["passed"]), ["Commit it."])
    assert results(apply({"run": PATCHED, "before": "fails"})) == ("clean", ["passed"])
    assert results(apply({"run": "false"})) == ("rejected", ["failed"])


def test_a_failure_rolls_back_and_shows_the_end_of_its_log(apply, here):
    report = apply({"run": "seq 1000; exit 3"}, {"run": "touch later"})
    assert (results(report), report.next_steps) == (("rejected", ["failed", "skipped"]), ())
    assert (here.read("a.cu"), "later" in here.files()) == (kernel(), False)
    failed = report.verify[0]
    assert (failed.reason, failed.tail.split()[-1], here.read(failed.log).split()[0]) == (
        "exit status 3",
        "1000",
        "1",
    )
    assert api.history()[0].state == "rolled-back"


def test_a_warning_keeps_the_patch(apply):
    assert results(apply({"run": "false", "on_failure": "warn"}, {"run": "true"})) == (
        "applied",
        ["failed", "passed"],
    )


def test_before_fails_rejects_a_command_that_passes_without_the_patch(apply, here):
    report = apply({"run": "true", "before": "fails"})
    assert (results(report), here.read("a.cu")) == (("rejected", ["failed"]), kernel())
    assert "passes without the patch" in report.errors[0]


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({"expect_output": r"^\d+ passed"}, "applied"),
        ({"expect_output": ["passed", "on cuda"]}, "rejected"),
        ({"reject_output": "[1-9] failed"}, "applied"),
        ({"reject_output": "warn"}, "rejected"),
    ],
)
def test_output_is_checked(apply, keys, status):
    assert apply({"run": "echo warning >&2; echo 3 passed, 0 failed", **keys}).status == status


@pytest.mark.parametrize("requires", ["no-such-program", {"file": "model.bin"}, ["sh", {"program": "a.cu"}]])
def test_a_missing_requirement_skips_and_fails_only_under_strict(apply, requires):
    assert results(apply({"run": "true", "requires": requires}, strict=True)) == ("rejected", ["skipped"])
    assert results(apply({"run": "false", "requires": requires})) == ("applied", ["skipped"])
    assert results(apply({"run": "true", "requires": ["sh", "a.cu"]})) == ("clean", ["passed"])


def test_a_dry_run_and_no_verify_list_the_commands_and_run_none(apply, here):
    assert results(apply({"run": "touch ran"}, dry_run=True)) == ("pending", ["skipped"])
    assert results(apply({"run": "touch ran"}, verify=False)) == ("applied", ["skipped"])
    assert "ran" not in here.files()


def test_file_names_are_arguments_and_cwd_and_env_apply(apply, here):
    here.write("sub/$(touch ran) 'x'.cu", kernel())
    report = apply({"run": 'printf "%s|" "$MODE" "$@"', "cwd": "sub", "env": {"MODE": 1}})
    assert report.verify[0].tail == "1|../a.cu|$(touch ran) 'x'.cu|"


def test_what_a_failing_command_did_to_a_patched_file_is_backed_up(apply, here):
    report = apply({"run": "echo // formatted >> a.cu; false"})
    assert (here.read("a.cu"), "run 2" in report.warnings[0]) == (kernel(), True)
    api.undo("2")
    assert "formatted" in here.read("a.cu")


def test_a_time_limit_ends_the_commands_children(apply, here):
    report = apply({"run": "sleep 600 & echo $! > pid; wait", "timeout": 1})
    assert (report.status, "timed out" in report.errors[0]) == ("rejected", True)
    assert not is_running(int(here.read("pid")))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_rolls_back_and_ends_the_commands_children(repo, number):
    repo.write("a.cu", kernel())
    repo.write("r.yaml", FAST_EXP + "verify:\n  - run: sleep 600 & echo $! > new; mv new pid; wait\n")
    process = repo.start("apply", "r.yaml", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not (repo.root / "pid").exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate()[1]
    assert (process.returncode, repo.read("a.cu")) == (130, kernel())
    assert not is_running(int(repo.read("pid")))


def test_an_applied_recipe_verifies_the_files_that_hold_its_fix(here):
    here.write("a.cu", kernel())
    here.write("b.cu", kernel("other", "y[0] = 1;"))
    here.write("r.yaml", FAST_EXP + """    expect: 1\nverify:\n  - run: test "$*" = a.cu\n""")
    assert results(api.apply(api.plan("r.yaml"))) == ("applied", ["passed"])
    assert results(api.apply(api.plan("r.yaml")))[1] == ["passed"]


@pytest.mark.parametrize(("end", "status"), [("true", "applied"), ("false", "rejected")])
def test_a_command_that_cleans_away_the_backups_loses_nothing(apply, here, end, status):
    report = apply({"run": f"rm -r .kernpatch; echo cleaned; {end}"})
    assert (report.status, here.read(report.verify[0].log)) == (status, "cleaned\n")
    api.undo()
    assert here.read("a.cu") == kernel()


def test_a_formatter_is_part_of_the_run_that_undo_takes_back(apply, here):
    apply({"run": 'echo // formatted >> "$@"'})
    formatted = here.read("a.cu")
    here.write("a.cu", formatted + "// mine\n")
    with pytest.raises(KernpatchError, match="edited"):
        api.undo()
    here.write("a.cu", formatted)
    rescue = api.undo().rescue
    assert here.read("a.cu") == kernel()
    api.undo(rescue.id)
    assert here.read("a.cu") == formatted
