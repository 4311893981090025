import json
import random

import jsonschema
import pytest
import yaml

from kernpatch import KernpatchError, RecipeError, api
from kernpatch.recipe.jsonschema import recipe_schema
from kernpatch.recipe.load import Loader, builtin_recipes
from support.cli import CHECKOUT, FAST_EXP, kernel

STEP = "steps:\n  - language: cuda\n    match: f($X)\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "empty"),
        ("- a\n", 1, "a recipe is a mapping"),
        ("name: x\n", 1, "needs `steps`"),
        ("name: x\nstep: []\n", 2, "did you mean `steps`?"),
        ("version: 2\nfuture: 1\n", 1, "upgrade kernpatch"),
        (STEP + "    replce: g($X)\n", 4, "did you mean `replace`?"),
        (STEP + "    replace: g($Y)\n", 4, "$Y"),
        (STEP + "    replace: a\n    replace: b\n", 5, "duplicate key `replace` (first on line 4)"),
        (STEP + "    replace: *$X\n", 4, "quotes"),
        (STEP + "    replace: &x + 1\n", 4, "quotes"),
        (STEP + "    replace: !ok($X)\n", 4, "quotes"),
        (STEP + "    replace: #pragma unroll\n", 4, "quotes"),
        (STEP + "    replace: $X ? a : b\n", 4, "quotes"),
        (STEP + "    replace: {$X}\n", 4, "quotes"),
        (STEP + "\treplace: g($X)\n", 4, "not tabs"),
        (STEP + "    replace: g($X)\n    expect: many\n", 5, "`expect`: expected a whole number"),
        (STEP + "    replace: g($X)\n    expect: {min: 3, max: 1}\n", 5, "larger than"),
        (STEP + "    replace: g($X)\n    files: ../*.cu\n", 5, "below the root"),
        (STEP, 2, "does nothing"),
        (STEP.replace("cuda", "CUDA"), 2, "did you mean `cuda`?"),
        ("name:\xa0x\n" + STEP, 1, "no-break space"),
        (STEP.replace("cuda", "cudda"), 2, "did you mean `cuda`?"),
        ("steps:\n  - text: a\n    replace: b\n", 2, "needs `expect`"),
        ("steps:\n  - codemd: x\n", 2, "did you mean `codemod`?"),
        ("steps:\n  - codemod: widen-acumulators\n", 2, "did you mean `widen-accumulators`?"),
        ("steps:\n  - codemod: widen-accumulators\n    with:\n      variable: [a]\n", 4, "`variables`?"),
        ("steps:\n  - recipe: absent.yaml\n", 2, "no recipe file"),
        ("verify:\n  - run: x\n    expect_output: '('\n", 3, "regex"),
        ("verify:\n  - cwd: x\n", 2, "`run` is missing"),
        ("verify:\n  - run: x\nallow: [diferent]\n", 3, "did you mean `different`?"),
        ("validate:\n  - kernel: k\n    blok: 3\n", 3, "did you mean `block`?"),
        ("verify:\n  - run: x\nexamples:\n  - before: a\n", 4, "`before` and `after`"),
        ("a: " + "[" * 100, 1, "limit"),
        (BOMB, 7, "limit"),
    ],
)
def test_a_bad_recipe_gets_its_line_and_cause(text, line, words):
    with pytest.raises(RecipeError) as caught:
        Loader().load_text(text, "r.yaml")
    assert words in str(caught.value)
    assert str(caught.value).startswith(f"r.yaml:{line}: ")


@pytest.mark.parametrize("code", ["0.0", "no", "null", "1e-5", "0x10", "true"])
def test_a_pattern_that_looks_like_a_yaml_value_is_text(here, code):
    here.write("r.yaml", f"steps:\n  - language: cuda\n    match: {code}\n    replace: 1.50\n")
    here.write("a.cu", kernel(body=f"y[0] = {code};"))
    assert "+  y[0] = 1.50;" in api.diff(api.plan("r.yaml"))


def test_an_exponent_without_a_dot_is_a_number():
    recipe = Loader().load_text("validate:\n  - kernel: k\n    tolerance: {rtol: 1e-5}\n")
    assert recipe.specs[0].entry.tolerance.rtol == 1e-5


@pytest.mark.parametrize(
    "data",
    [
        FAST_EXP.replace("\n", "\r\n").encode(),
        FAST_EXP.encode("utf-8-sig"),
        FAST_EXP.encode("utf-16"),
        ("# größer" + FAST_EXP).encode("latin-1"),
        ("# 中文注释" + FAST_EXP).encode("gbk"),
        ("---" + FAST_EXP + "...").encode(),
    ],
)
def test_recipes_as_people_save_them(here, data):
    here.write("r.yaml", data)
    here.write("a.cu", kernel())
    assert "+  y[0] = __expf(y[1]);" in api.diff(api.plan("r.yaml"))


def test_an_included_recipe_is_narrowed_by_the_step_that_includes_it(here):
    here.write("lib/exp.yaml", FAST_EXP)
    here.write(
        "lib/top.yaml", "exclude: b.cu\nsteps:\n  - recipe: exp.yaml\n    function: k2\n    expect: 1\n"
    )
    for name in ("a.cu", "b.cu"):
        here.write(name, kernel() + kernel("k2"))
    changes = api.plan("lib/top.yaml").changes
    assert (changes.errors, [(n.path, n.function) for n in changes.changes]) == ([], [("a.cu", "k2")])


def test_includes_cannot_cycle_or_explode(here):
    here.write("a.yaml", "steps:\n  - recipe: b.yaml\n")
    here.write("b.yaml", "steps:\n  - recipe: a.yaml\n")
    with pytest.raises(RecipeError, match=r"b.yaml:2: .*a.yaml -> b.yaml -> a.yaml"):
        Loader().load("a.yaml")
    for n in range(12):
        here.write(f"{n}.yaml", "steps:\n" + f"  - recipe: {n + 1}.yaml\n" * 9)
    here.write("12.yaml", "verify:\n  - run: x\n")
    with pytest.raises(RecipeError, match="limit"):
        Loader().load("0.yaml")


def test_set_overrides_options_and_rejects_unknown_ones():
    text = "steps:\n  - codemod: widen-accumulators\n    function: a\n    with: {to: float}\n"
    (step,) = Loader(settings={"to": "double", "function": "b*,c"}).load_text(text).steps
    assert (step.functions, step.codemod.options.to) == (("b*", "c"), "double")
    with pytest.raises(KernpatchError, match=r"--set: .*did you mean `function`"):
        Loader(settings={"functon": "b"}).load_text(text)


def test_mangled_recipes_load_or_give_a_clear_error():
    rng = random.Random(3)
    original = (
        CHECKOUT / "src/kernpatch/cli/starter.yaml"
    ).read_text() + "verify:\n  - {run: x, env: {A: 1}}\n"
    marks = [*"[]{}:-&*!|>'\"#\n\t ,$", "null", "- ", ": ", "1e999", "<<", "with", "\n  ", "\0"]
    refused = 0
    for _ in range(600):
        text = original
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(marks) + text[at + rng.choice([0, 1, 12]) :]
        try:
            Loader().load_text(text)
        except KernpatchError:
            refused += 1
    assert 0 < refused < 600


def test_the_schema_accepts_the_shipped_recipes_and_refuses_a_typo():
    validator = jsonschema.Draft202012Validator(json.loads(json.dumps(recipe_schema(Loader().names()))))
    validator.check_schema(validator.schema)
    for path in [*builtin_recipes().values(), *CHECKOUT.glob("fixtures/*/recipe*.yaml")]:
        validator.validate(yaml.safe_load(path.read_text()))
    assert not validator.is_valid(yaml.safe_load(FAST_EXP.replace("replace", "replce")))
