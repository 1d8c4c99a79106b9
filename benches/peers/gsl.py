"""GSL's streaming least squares, on the system's OpenBLAS."""

import ctypes

import numpy as np

# Loaded first and globally, so that GSL calls it in place of its own plain BLAS.
ctypes.CDLL("libopenblas.so.0", ctypes.RTLD_GLOBAL)
gsl = ctypes.CDLL("libgsl.so")
gsl.gsl_multilarge_linear_alloc.restype = ctypes.c_void_p


def view(array):
    """A gsl_vector or gsl_matrix that borrows a contiguous array: sizes, stride, data, block, owner."""
    fields = [*array.shape, array.strides[0] // array.itemsize, array.ctypes.data, 0, 0]
    return (ctypes.c_size_t * len(fields))(*fields)


def tsqr(a, y, batch, shift):
    """Overwrites a and y."""
    method, x = ctypes.c_void_p.in_dll(gsl, "gsl_multilarge_linear_tsqr"), np.empty(a.shape[1])
    work = ctypes.c_void_p(gsl.gsl_multilarge_linear_alloc(method, ctypes.c_size_t(len(x))))
    for first in range(0, len(a), batch):
        gsl.gsl_multilarge_linear_accumulate(view(a[first : first + batch]), view(y[first : first + batch]), work)
    norms = [ctypes.byref(ctypes.c_double()) for _ in range(2)]
    gsl.gsl_multilarge_linear_solve(ctypes.c_double(shift**0.5), view(x), *norms, work)
    gsl.gsl_multilarge_linear_free(work)
    return x
