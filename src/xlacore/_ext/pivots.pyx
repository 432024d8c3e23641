# cython: cdivision=True
"""LU, QR and triangular solves that bear any pivot.

OpenBLAS multiplies by a pivot's reciprocal, which overflows for a subnormal pivot and vanishes for a huge one; its LU
skips the former's step altogether. These callers look at the diagonal, and do such a matrix themselves, by division.
Each takes a table as `library`'s caller does. Matrices are column-major.
"""

from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport INFINITY, fabs, fabsl, isnan
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memset

from xlacore._ext.library import CALLER_ADDRESS

ctypedef void (*Caller)(void **) noexcept nogil
ctypedef float complex single_complex
ctypedef long double complex wide_complex

ctypedef fused Number:
    float
    double
    single_complex
    double complex

cdef Caller call_routine = <Caller><uintptr_t>CALLER_ADDRESS


cdef inline long double size_of(Number x) noexcept nogil:
    """What LAPACK chooses pivots by."""
    if Number is float or Number is double:
        return fabs(x)
    else:
        return fabsl(x.real) + fabsl(x.imag)


cdef inline bint is_extreme(Number pivot) noexcept nogil:
    """Whether it or its reciprocal is subnormal, or so nearly that a complex reciprocal's steps may be."""
    cdef double least = 4 * (FLT_MIN if Number is float or Number is single_complex else DBL_MIN)
    cdef long double size = size_of(pivot)
    return 0 < size < least or 1 / least < size < INFINITY


cdef inline Number divide(Number x, Number y) noexcept nogil:
    if Number is float or Number is double:
        return x / y
    else:
        return <Number>(<wide_complex>x / <wide_complex>y)


cdef void eliminate(Number *a, Py_ssize_t rows, Py_ssize_t columns, int *pivots) noexcept nogil:
    cdef Py_ssize_t step, best, i, j
    cdef Number *multipliers
    cdef Number *column
    cdef Number leading
    for step in range(min(rows, columns)):
        multipliers, best = a + step * rows, step
        for i in range(step + 1, rows):
            if size_of(multipliers[i]) > size_of(multipliers[best]) or isnan(size_of(multipliers[i])):
                best = i
        pivots[step] = best + 1
        for j in range(columns):
            column = a + j * rows
            column[step], column[best] = column[best], column[step]
        if multipliers[step] != 0:
            for i in range(step + 1, rows):
                multipliers[i] = divide(multipliers[i], multipliers[step])
        for j in range(step + 1, columns):
            column = a + j * rows
            leading = column[step]
            for i in range(step + 1, rows):
                column[i] = column[i] - multipliers[i] * leading


cdef void getrf(void **call, Number *a) noexcept nogil:
    """The routine's arguments are followed by the matrix as it was."""
    cdef Py_ssize_t rows = (<int *>call[1])[0], columns = (<int *>call[2])[0], step
    cdef int *pivots = <int *>call[5]
    call_routine(call)
    for step in range(min(rows, columns)):
        # A skipped step leaves its pivot further down, and then perhaps a zero on the diagonal.
        if is_extreme(a[step * (rows + 1)]) or (a[step * (rows + 1)] == 0 and pivots[step] != step + 1):
            memcpy(a, call[7], rows * columns * sizeof(Number))
            eliminate(a, rows, columns, pivots)
            return


cdef void geqrf(void **call, Number *a, bint is_pivoted) noexcept nogil:
    """A reflector divides by up to twice its column's length. Where that overflows, a quarter of the matrix will do.

    The routine's arguments are followed by the matrix as it was. geqp3 also takes an order, and a complex one more work.
    """
    cdef Py_ssize_t rows = (<int *>call[1])[0], columns = (<int *>call[2])[0], step, i, j
    cdef Number *taus = <Number *>call[5 + is_pivoted]
    cdef bint is_complex = not (Number is float or Number is double)
    cdef Number *original = <Number *>call[10 + is_complex if is_pivoted else 9]
    cdef Number quarter = 0.25, four = 4
    call_routine(call)
    for step in range(min(rows, columns)):
        if not size_of(taus[step]) < INFINITY:
            for i in range(rows * columns):
                a[i] = original[i] * quarter
            if is_pivoted:
                memset(call[5], 0, columns * sizeof(int))
            call_routine(call)
            for j in range(columns):
                for i in range(min(j + 1, rows)):
                    a[i + j * rows] = a[i + j * rows] * four
            return


cdef inline char letter(void *argument) noexcept nogil:
    return (<char *>argument)[0]


cdef inline Number conjugate_if(bint is_wanted, Number x) noexcept nogil:
    if Number is float or Number is double:
        return x
    else:
        return x.conjugate() if is_wanted else x


cdef void substitute(void **call, Number *a, Py_ssize_t size) noexcept nogil:
    """Solves `op(a) x = b` in place. With `a` on the right, that is the transposed equation."""
    cdef bint is_left = letter(call[1]) == b"L", is_adjoint = letter(call[3]) == b"C"
    cdef bint is_transposed = (letter(call[3]) != b"N") == is_left
    cdef bint is_lower = (letter(call[2]) == b"L") != is_transposed
    cdef Py_ssize_t rows = (<int *>call[5])[0], count = (<int *>call[6 if is_left else 5])[0], step, i, j, k
    cdef Py_ssize_t down = 1 if is_left else rows, across = rows if is_left else 1
    cdef Number *x = <Number *>call[10]
    cdef Number factor
    for step in range(size):
        j = step if is_lower else size - 1 - step
        factor = conjugate_if(is_adjoint, a[j * (size + 1)])
        for k in range(count):
            x[j * down + k * across] = divide(x[j * down + k * across], factor)
        for i in range(j + 1 if is_lower else 0, size if is_lower else j):
            factor = conjugate_if(is_adjoint, a[j + i * size] if is_transposed else a[i + j * size])
            for k in range(count):
                x[i * down + k * across] = x[i * down + k * across] - factor * x[j * down + k * across]


cdef void trsm(void **call, Number *a) noexcept nogil:
    """For matrices without gaps, and a scale of 1."""
    cdef Py_ssize_t size = (<int *>call[9])[0], step
    for step in range(size if letter(call[4]) == b"N" else 0):  # Else the diagonal is taken to be ones.
        if is_extreme(a[step * (size + 1)]):
            substitute(call, a, size)
            return
    call_routine(call)


cdef void sgetrf(void **call) noexcept nogil: getrf(call, <float *>call[3])
cdef void dgetrf(void **call) noexcept nogil: getrf(call, <double *>call[3])
cdef void cgetrf(void **call) noexcept nogil: getrf(call, <float complex *>call[3])
cdef void zgetrf(void **call) noexcept nogil: getrf(call, <double complex *>call[3])
cdef void sgeqrf(void **call) noexcept nogil: geqrf(call, <float *>call[3], False)
cdef void dgeqrf(void **call) noexcept nogil: geqrf(call, <double *>call[3], False)
cdef void cgeqrf(void **call) noexcept nogil: geqrf(call, <float complex *>call[3], False)
cdef void zgeqrf(void **call) noexcept nogil: geqrf(call, <double complex *>call[3], False)
cdef void sgeqp3(void **call) noexcept nogil: geqrf(call, <float *>call[3], True)
cdef void dgeqp3(void **call) noexcept nogil: geqrf(call, <double *>call[3], True)
cdef void cgeqp3(void **call) noexcept nogil: geqrf(call, <float complex *>call[3], True)
cdef void zgeqp3(void **call) noexcept nogil: geqrf(call, <double complex *>call[3], True)
cdef void strsm(void **call) noexcept nogil: trsm(call, <float *>call[8])
cdef void dtrsm(void **call) noexcept nogil: trsm(call, <double *>call[8])
cdef void ctrsm(void **call) noexcept nogil: trsm(call, <float complex *>call[8])
cdef void ztrsm(void **call) noexcept nogil: trsm(call, <double complex *>call[8])

CALLER_ADDRESSES = dict(
    sgetrf=<uintptr_t>&sgetrf, dgetrf=<uintptr_t>&dgetrf, cgetrf=<uintptr_t>&cgetrf, zgetrf=<uintptr_t>&zgetrf,
    sgeqrf=<uintptr_t>&sgeqrf, dgeqrf=<uintptr_t>&dgeqrf, cgeqrf=<uintptr_t>&cgeqrf, zgeqrf=<uintptr_t>&zgeqrf,
    sgeqp3=<uintptr_t>&sgeqp3, dgeqp3=<uintptr_t>&dgeqp3, cgeqp3=<uintptr_t>&cgeqp3, zgeqp3=<uintptr_t>&zgeqp3,
    strsm=<uintptr_t>&strsm, dtrsm=<uintptr_t>&dtrsm, ctrsm=<uintptr_t>&ctrsm, ztrsm=<uintptr_t>&ztrsm,
)
