import pytest
import torch

from binding import lent, ls

# The tensors are tiny, and two pools of threads would only wait for each other.
torch.set_num_threads(1)
ls.set_threads(1)


@pytest.fixture(autouse=True)
def scope():
    begun = ls.scope_begin()
    yield
    ls.scope_end(begun)
    lent.clear()
