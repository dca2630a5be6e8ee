"""For each op, a function that draws one random call of it. Importing a family registers its."""

import importlib

import torch

from draw import FLOATS, INTEGERS

NUMBERS = FLOATS + INTEGERS
ANY = [*NUMBERS, torch.bool]

CASES = {}


def case(name, dtypes=FLOATS):
    """Registers `make(draw)`. A name is that of our op, and perhaps a comma and a variant."""

    def register(make):
        assert name not in CASES
        CASES[name] = make, dtypes
        return make

    return register


for family in ("elementwise", "shapes", "indexing", "reductions", "layers", "images", "losses"):
    importlib.import_module(f"cases.{family}")
