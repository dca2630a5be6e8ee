"""The shared library through ctypes, with signatures and defaults read from the public headers.

`ls.sum(x, dims=[0])` calls ls_sum. Keywords fill the options, a list becomes an array or a shape,
and an error becomes an exception.
"""

import ctypes
import os
import re
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ROOT / "include" / "lockstep"

# In the order of ls_dtype.
DTYPES = [
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int32,
    torch.int64,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.bool,
]


class Error(Exception):
    pass


class Handle(ctypes.c_void_p):
    """A tensor, a module or any other opaque object."""


class Scope(ctypes.Structure):
    _fields_ = (("mark", ctypes.c_size_t),)


class Shape(ctypes.Structure):
    _fields_ = (("ndim", ctypes.c_int), ("dims", ctypes.c_int64 * 8))


PLAIN_TYPES = {
    "void": None,
    "bool": ctypes.c_bool,
    "int": ctypes.c_int,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "double": ctypes.c_double,
    "char*": ctypes.c_char_p,
    "ls_shape": Shape,
    "ls_scope": Scope,
}


def code_of(paths):
    text = "".join(path.read_text() for path in paths).replace("\\\n", " ")
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def prototypes_in(code):
    pattern = r"^((?:const )?\w+ \**)ls_(\w+)\(([^()]*)\);"
    return {name: (result, given) for result, name, given in re.findall(pattern, code, re.M)}


def type_of(declaration):
    """Gives `ls_tensor**` for `const ls_tensor *const *x`."""
    return re.sub(r"\bconst\b|\w+\s*$|\s", "", declaration)


class Library:
    def __init__(self, path):
        self.code = code_of(sorted(HEADERS.rglob("*.h")))
        self.prototypes = prototypes_in(self.code)
        self.shared = ctypes.CDLL(str(path))
        self.shared.ls_error_message.restype = ctypes.c_char_p
        self.constants = {"true": True, "false": False, "NULL": None}
        self.enums = set()
        self.structs = {}
        for name, members in re.findall(r"typedef enum (\w+) \{(.*?)\}", self.code, re.DOTALL):
            self.enums.add(name)
            self.constants.update({m: i for i, m in enumerate(re.findall(r"LS_\w+", members))})

    def c_type(self, name):
        return ctypes.c_int if name in self.enums else PLAIN_TYPES.get(name, Handle)

    def struct_of(self, name):
        """The class of an option struct, and its defaults."""
        if name not in self.structs:
            body = re.search(rf"typedef struct {name} \{{(.*?);\s*\}}", self.code, re.DOTALL)[1]
            body = re.sub(r"\w+ \**\(\*(\w+)\)\(.*?\)", r"void *\1", body)
            fields = [(re.split(r"\W", f)[-1], self.c_type(type_of(f))) for f in body.split(";")]
            listed = re.search(rf"#define {name}_defaults(.*)", self.code)[1]
            listed = re.sub(r"\{(\d+), \{(.*?)\}\}", r"[\2][:\1]", listed)
            defaults = eval("dict(" + re.sub(r"\.(\w+) =", r"\1=", listed) + ")", self.constants)
            self.structs[name] = type(name, (ctypes.Structure,), {"_fields_": fields}), defaults
        return self.structs[name]

    def options(self, name, given):
        struct, defaults = self.struct_of(name)
        types = dict(struct._fields_)
        values = {key: self.convert(v, types[key]) for key, v in (defaults | given).items()}
        return ctypes.pointer(struct(size=ctypes.sizeof(struct), **values))

    def convert(self, value, c_type):
        if c_type is Shape and not isinstance(value, Shape):
            dims = [value] if isinstance(value, int) else list(value)
            return Shape(len(dims), tuple(dims))
        if isinstance(value, torch.dtype):
            return DTYPES.index(value)
        if isinstance(value, str):
            return value.encode() if c_type is ctypes.c_char_p else self.constants[value]
        if isinstance(value, list):
            element = Handle if isinstance(value[0], Handle) else ctypes.c_int64
            return (element * len(value))(*value)
        return value

    def __getattr__(self, name):
        result, declared = self.prototypes[name]
        kinds = [] if declared == "void" else [type_of(each) for each in declared.split(",")]
        function = self.shared["ls_" + name]
        function.restype = self.c_type(type_of(result + "x"))
        types = [self.c_type(kind) for kind in kinds]
        function.argtypes = [ctypes.c_void_p if each is Handle else each for each in types]

        def call(*given, **options):
            given = [*given, options] if len(given) < len(kinds) else given
            arguments = [
                self.options(kind[:-1], value)
                if isinstance(value, dict)
                else self.convert(value, c_type)
                for value, kind, c_type in zip(given, kinds, types, strict=True)
            ]
            value = function(*arguments)
            if message := self.shared.ls_error_message():
                self.shared.ls_error_clear()
                raise Error(message.decode())
            return as_python(value)

        setattr(self, name, call)
        return call


def as_python(value):
    return tuple(value.dims[: value.ndim]) if isinstance(value, Shape) else value


ls = Library(os.environ.get("LOCKSTEP_LIBRARY", ROOT / "build" / "liblockstep.so"))

# The PyTorch tensors whose memory ours are using, until the test ends.
lent = []


def borrow(tensor):
    """One of our tensors over the same memory, with the same strides."""
    lent.append(tensor)
    if tensor.numel() == 0:
        return ls.zeros(tensor.dtype, tensor.shape)
    return ls.tensor_over(tensor.dtype, tensor.shape, tensor.data_ptr(), strides=tensor.stride())


def to_torch(tensor):
    copy = torch.empty(ls.tensor_shape(tensor), dtype=DTYPES[ls.tensor_dtype(tensor)])
    ls.tensor_read(tensor, copy.dtype, copy.data_ptr(), copy.numel())
    return copy


def filled(count, fill):
    """The `count` tensors that `fill` writes into an array."""
    array = (Handle * count)()
    fill(array)
    return [Handle(each.value) for each in array]
