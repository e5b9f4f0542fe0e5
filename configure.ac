AC_PREREQ([2.69])
AC_INIT([gpubuf], [0.2.0])

dnl Autoconf clears core dumps with `rm -f core ...`, which trips over our folder of that name.
rm() {
    test "$1 $2" = "-f core" && shift 2 && set x -f "$[]@" && shift
    command rm "$[]@"
}

AC_CONFIG_SRCDIR([core/exports.map])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability -Wno-override])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AC_PROG_LN_S
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

GPUBUF_COMPILER_FLAGS
GPUBUF_RELATIVE_PATHS

AC_CHECK_HEADER([dlpack/dlpack.h], [have_dlpack=yes], [have_dlpack=no], [/* alone */])
AC_ARG_WITH([dlpack], [AS_HELP_STRING([--with-dlpack], [require DLPack @<:@default: if found@:>@])])
AS_IF([test "$with_dlpack" = no], [have_dlpack=no])

dnl Required. All that are missing are named at once.
PKG_CHECK_MODULES([INIH], [inih], [], [GPUBUF_MISSING([inih], [libinih-dev])])
PKG_CHECK_MODULES([ZLIB], [zlib], [], [GPUBUF_MISSING([zlib], [zlib1g-dev])])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11], [], [GPUBUF_MISSING([jansson], [libjansson-dev])])
dnl libcsv has no pkg-config file.
AC_CHECK_LIB([csv], [csv_parse], [AC_SUBST([CSV_LIBS], [-lcsv])],
    [GPUBUF_MISSING([libcsv], [libcsv-dev])])
AS_IF([test "$with_dlpack:$have_dlpack" = yes:no], [GPUBUF_MISSING([dlpack.h], [libdlpack-dev])])
GPUBUF_STOP_IF_MISSING

dnl Optional.
GPUBUF_CUDA
GPUBUF_OPENCL
GPUBUF_PACKAGE([CRITERION], [criterion], [most tests], [libcriterion-dev])
GPUBUF_PACKAGE([OPENBLAS], [openblas], [OpenBLAS in the examples], [libopenblas-dev])
GPUBUF_PACKAGE([PNG], [libpng], [the heat example], [libpng-dev])
GPUBUF_MPI
AS_IF([test "$have_nvcc" = yes && test -n "$CUBLAS_LIBS" && test -n "$CUSPARSE_LIBS"],
    [have_gpu_examples=yes], [have_gpu_examples=no])
GPUBUF_FEATURE([GPU_EXAMPLES], [$have_gpu_examples], [the GPU paths of the examples],
    [they need nvcc and cuBLAS and cuSPARSE])

GPUBUF_FEATURE([DLPACK], [$have_dlpack], [DLPack], [no dlpack/dlpack.h (Debian: libdlpack-dev)])

AC_LANG_PUSH([C++])
AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <stdexcept>]])], [have_cxx=yes], [have_cxx=no])
AC_LANG_POP([C++])
GPUBUF_FEATURE([CXX], [$have_cxx], [the parts in C++], [no C++ compiler (Debian: g++)])

dnl CUDA 13 keeps Thrust and the rest of CCCL in a folder of their own, and CUDA 12 does not.
AS_IF([test -n "$CUDA_ROOT" && test -d "$CUDA_ROOT/include/cccl"],
    [AC_SUBST([THRUST_CPPFLAGS], ["-isystem $CUDA_ROOT/include/cccl"])])
have_thrust=no
AS_IF([test -n "$CUDA_ROOT"],
    [for thrust_dir in "$CUDA_ROOT/include" "$CUDA_ROOT/include/cccl"; do
         test ! -f "$thrust_dir/thrust/version.h" || have_thrust=$have_cxx
     done])
GPUBUF_FEATURE([THRUST], [$have_thrust], [the particles example],
    [it needs C++ and the CUDA Toolkit's Thrust])

AM_PATH_PYTHON([3.9], [have_python=yes], [have_python=no])
GPUBUF_FEATURE([PYTHON], [$have_python], [tests in Python], [no Python 3.9 (Debian: python3)])

AC_CONFIG_FILES([Makefile core/gpubuf-core.pc interop/gpubuf-dlpack.pc interop/gpubuf-hooks.pc])
AC_CONFIG_FILES([packaging/gpubuf-config.cmake packaging/gpubuf-config-version.cmake])
AC_OUTPUT
GPUBUF_SUMMARY
