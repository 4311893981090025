from kernpatch.validate.backends import gpu_missing


def test_doctor_tests_the_backends_and_says_what_is_missing(repo):
    done = repo.run("doctor", "--format", "json")
    tools = {tool["name"]: tool["found"] for tool in done.json["tools"]}
    assert (done.code, bool(tools["NVRTC"]), bool(tools["C compiler"])) == (0, True, True)
    assert "passed" in {check["result"] for check in done.json["checks"]["cpu"]}
    unusable = done.json["unusable"]
    assert list(unusable) == (["gpu"] if gpu_missing() else [])
    assert all(gpu_missing() in reason for reason in unusable.values())


def test_without_a_c_compiler_the_cpu_backend_is_skipped_with_the_remedy(repo):
    done = repo.run("doctor", env={"PATH": str(repo.root), "CC": ""})
    assert (done.code, "cannot be validated on the CPU" in done.out) == (0, True)
    assert "add it with: install gcc" in done.out
