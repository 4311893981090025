"""Package discovery. pyproject.toml cannot both find subpackages and ship the flat recipes/ folder."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages("src"), *find_packages("codemods"), "kernpatch_recipes"],
    package_dir={
        "kernpatch": "src/kernpatch",
        "kernpatch_codemods": "codemods/kernpatch_codemods",
        "kernpatch_recipes": "recipes",
    },
    package_data={"": ["py.typed", "*.yaml", "*.h", "*.cuh", "*.c", "*.css", "*.ptx", "*/*.h", "*/*.c"]},
)
