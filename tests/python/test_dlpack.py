"""DLPack, with PyTorch on the other side."""

import ctypes
import gc
import weakref

import pytest
import torch

from binding import DTYPES, Handle, borrow, ls, to_torch

FRESH = b"dltensor_versioned"
USED = b"used_dltensor_versioned"


def function(library, name, result, *arguments):
    found = library[name]
    found.restype, found.argtypes = result, arguments
    return found


Object, Pointer, Text = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p
new_capsule = function(ctypes.pythonapi, "PyCapsule_New", Object, Pointer, Text, Pointer)
pointer_in = function(ctypes.pythonapi, "PyCapsule_GetPointer", Pointer, Object, Text)
rename = function(ctypes.pythonapi, "PyCapsule_SetName", ctypes.c_int, Object, Text)
to_dlpack = function(ls.shared, "ls_tensor_to_dlpack", Pointer, Pointer)
from_dlpack = function(ls.shared, "ls_tensor_from_dlpack", Handle, Pointer)


def take(tensor):
    capsule = tensor.__dlpack__(max_version=(1, 0))
    taken = from_dlpack(pointer_in(capsule, FRESH))
    assert taken.value is not None
    rename(capsule, USED)
    return taken


def sample(dtype):
    return (torch.arange(24) % 5).to(dtype).reshape(2, 3, 4).permute(2, 0, 1)[1:, :, ::2]


@pytest.mark.parametrize("dtype", DTYPES)
def test_import_shares_a_strided_tensor(dtype):
    theirs = sample(dtype)
    ours = take(theirs)
    assert torch.equal(to_torch(ours), theirs)
    assert ls.tensor_strides(ours) == theirs.stride()
    ls.fill(ours, 1)
    assert theirs.eq(1).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_export_outlives_our_tensor(dtype):
    scope = ls.scope_begin()
    ours = ls.transpose(ls.clone(borrow(sample(dtype))), 0, 2)
    address = ls.tensor_data(ours).value
    theirs = torch.from_dlpack(new_capsule(to_dlpack(ours), FRESH, None))
    ls.scope_end(scope)
    assert theirs.data_ptr() == address
    assert theirs.dtype == dtype
    assert torch.equal(theirs, sample(dtype).transpose(0, 2))


def test_imported_memory_is_given_back_with_its_last_user():
    theirs = torch.ones(3)
    alive = weakref.ref(theirs.untyped_storage())
    scope = ls.scope_begin()
    take(theirs)
    del theirs
    gc.collect()
    assert alive() is not None
    ls.scope_end(scope)
    gc.collect()
    assert alive() is None
