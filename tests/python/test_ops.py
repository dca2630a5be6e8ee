"""Every op against PyTorch's, over seeded random shapes, strides and types."""

import re

import pytest

from binding import HEADERS, ROOT, code_of, ls, prototypes_in
from cases import CASES
from compare import compare
from draw import DRAWS, Draw


def declared_in(*headers):
    return set(prototypes_in(code_of(headers)))


@pytest.mark.parametrize("name", CASES)
def test_op_agrees_with_pytorch(name):
    make, dtypes = CASES[name]
    for seed in range(DRAWS):
        # Half the draws are float32, whose kernels are its own.
        dtype = dtypes[min(1, len(dtypes) - 1)] if seed % 2 else dtypes[seed // 2 % len(dtypes)]
        draw = Draw(f"{name} {seed}", dtype)
        call = make(draw)
        scope = ls.scope_begin()
        try:
            compare(call, draw)
        except Exception as error:
            layouts = [x if x is None else (list(x.shape), x.stride()) for x in call.inputs]
            error.add_note(f"in draw {seed}, of {dtype} with shapes and strides {layouts}")
            raise
        ls.scope_end(scope)


def test_every_op_has_a_case():
    headers = [path for path in (HEADERS / "ops").iterdir() if path.name != "custom.h"]
    assert declared_in(*headers) == {name.split(",")[0] for name in CASES}


def test_the_page_of_names_has_every_op_and_layer_and_no_other():
    page = (ROOT / "docs" / "pytorch-names.md").read_text()
    named = set(re.findall(r"\bls_(\w+)", page))
    layers = {name for name in declared_in(HEADERS / "nn.h") if name.startswith("nn_")}
    assert ({name.split(",")[0] for name in CASES} | layers) - named == set()
    assert {name for name in named if not re.search(rf"\bls_{name}\b", ls.code)} == set()
