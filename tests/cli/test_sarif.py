"""SARIF output, against the OASIS schema that the serde-sarif crate ships."""

import json
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest

from support.cli import FAST_EXP, Repo, kernel


@pytest.fixture
def schema(tmp_path):
    if not shutil.which("cargo"):
        pytest.skip("cargo is not installed")
    crate = Repo(tmp_path / "crate")
    crate.write(
        "Cargo.toml", '[package]\nname = "schema"\nedition = "2021"\n[dependencies]\nserde-sarif = "=0.8.0"\n'
    )
    crate.write("src/lib.rs", "")
    command = ["cargo", "metadata", "--format-version", "1"]
    packages = json.loads(subprocess.run(command, cwd=crate.root, check=True, capture_output=True).stdout)[
        "packages"
    ]
    manifest = next(
        Path(package["manifest_path"]) for package in packages if package["name"] == "serde-sarif"
    )
    return json.loads((manifest.parent / "src/schema.json").read_text())


@pytest.mark.toolchain
def test_every_kind_of_result_fits_the_schema(repo, schema):
    repo.write("r.yaml", FAST_EXP + "  - codemod: warp-sync\nvalidate: auto\nverify:\n  - run: 'false'\n")
    repo.write("é a.cu", kernel() + kernel("j", "if (threadIdx.x) y[0] = __shfl(y[0], 0);"))
    repo.write("wide.cu", kernel().encode("utf-16"))
    log = repo.run("apply", "r.yaml", "--format", "sarif").json
    jsonschema.validate(log, schema)
    (run,) = log["runs"]
    assert {"fast-exp#1", "warp-sync"} < {result["ruleId"] for result in run["results"]}
    assert any(result["relatedLocations"] for result in run["results"])
    assert run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "%C3%A9%20a.cu"
    run["results"][0]["level"] = "fatal"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(log, schema)
