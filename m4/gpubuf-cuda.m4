# Finds the CUDA Toolkit, in NVIDIA's layout (/usr/local/cuda) or Debian's (/usr).

# _GPUBUF_CUDA_ROOT: sets CUDA_ROOT, or leaves it empty and sets cuda_missing to the reason.
AC_DEFUN([_GPUBUF_CUDA_ROOT], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [use the CUDA Toolkit @<:@default: if found@:>@])],
    [], [with_cuda=auto])
AC_MSG_CHECKING([for the CUDA Toolkit, 12.0 or later])
cuda_missing="no CUDA Toolkit of 12.0 or later (try --with-cuda=DIR)"
AS_CASE([$with_cuda],
    [no], [set x; cuda_missing="configured --without-cuda"],
    [yes | auto],
    [cuda_on_path=`command -v nvcc`
     set x "$CUDA_HOME" "$CUDA_PATH" "${cuda_on_path%/bin/nvcc}" /usr/local/cuda /opt/cuda /usr],
    [set x "$with_cuda"])
shift
CUDA_ROOT=
for cuda_dir; do
    test -n "$cuda_dir" && test -f "$cuda_dir/include/cuda.h" || continue
    cuda_version=`sed -n 's/^#define CUDA_VERSION  *//p' "$cuda_dir/include/cuda.h"`
    AS_IF([test "${cuda_version:-0}" -ge 12000], [CUDA_ROOT=`cd "$cuda_dir" && pwd`; break])
done
AC_MSG_RESULT([${CUDA_ROOT:-no}])
AS_CASE([$CUDA_ROOT:$with_cuda],
    [:no | :auto], [],
    [:yes], [AC_MSG_ERROR([--with-cuda was given, but there is $cuda_missing])],
    [:*], [AC_MSG_ERROR([$with_cuda/include has no cuda.h of CUDA 12.0 or later])])
])

# _GPUBUF_CUDA_PART(NAME, HEADER, LIBRARIES, FUNCTION, WHAT IT GIVES)
# A feature that also sets NAME_LIBS. Without a toolkit, CUDA's own line in the summary covers it.
AC_DEFUN([_GPUBUF_CUDA_PART], [
cuda_have=no
AS_IF([test -n "$CUDA_ROOT"],
    [AC_MSG_CHECKING([for $2])
     cuda_saved_cppflags=$CPPFLAGS cuda_saved_libs=$LIBS
     CPPFLAGS="$CUDA_CPPFLAGS $CPPFLAGS" LIBS="$CUDA_LDFLAGS $3 $LIBS"
     AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$2>]], [[void *volatile f = (void *)$4; return !f;]])],
         [cuda_have=yes $1_LIBS="$CUDA_LDFLAGS $3"])
     CPPFLAGS=$cuda_saved_cppflags LIBS=$cuda_saved_libs
     AC_MSG_RESULT([$cuda_have])])
AC_SUBST([$1_LIBS])
GPUBUF_FEATURE([$1], [$cuda_have], [$5], [${cuda_missing:-no usable $2}])
])

# GPUBUF_CUDA
# Sets HAVE_CUDA (the driver's headers), HAVE_NVCC, and HAVE_x and x_LIBS for CUDART, CUBLAS,
# CUSPARSE, NCCL and NVTX; also CUDA_CPPFLAGS, CUDA_LDFLAGS, NVCC and NVCCFLAGS.
AC_DEFUN([GPUBUF_CUDA], [
AC_ARG_VAR([NVCC], [CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [CUDA compiler flags @<:@default: -O2 -arch=all-major@:>@])
: "${NVCCFLAGS=-O2 -arch=all-major}"
_GPUBUF_CUDA_ROOT

have_cuda=no have_nvcc=no
AS_IF([test -n "$CUDA_ROOT"],
    [have_cuda=yes cuda_missing=
     AC_PATH_PROG([NVCC], [nvcc], [], [$CUDA_ROOT/bin])])
dnl /usr is searched already, and -isystem /usr/include would break #include_next.
AS_IF([test -n "$CUDA_ROOT" && test "$CUDA_ROOT" != /usr],
    [CUDA_CPPFLAGS="-isystem $CUDA_ROOT/include"
     cuda_lib=$CUDA_ROOT/lib64
     test -d "$cuda_lib" || cuda_lib=$CUDA_ROOT/lib
     CUDA_LDFLAGS="-L$cuda_lib -Wl,-rpath,$cuda_lib"])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_LDFLAGS])
GPUBUF_FEATURE([CUDA], [$have_cuda], [the pinned and unified strategies and their tests],
    [$cuda_missing])

dnl Code from nvcc needs libstdc++ even when the rest of the program is C.
_GPUBUF_CUDA_PART([CUDART], [cuda_runtime_api.h], [-lcudart -lstdc++], [cudaMalloc], [the CUDA runtime])

dnl nvcc refuses host compilers newer than itself, so try it.
AS_IF([test -n "$CUDART_LIBS" && test -n "$NVCC"],
    [AC_MSG_CHECKING([whether $NVCC works])
     echo '__global__ void kernel() {}' >conftest.cu
     AS_IF([$NVCC $NVCCFLAGS -E conftest.cu >/dev/null 2>&AS_MESSAGE_LOG_FD], [have_nvcc=yes])
     rm -f conftest.cu
     AC_MSG_RESULT([$have_nvcc])])
GPUBUF_FEATURE([NVCC], [$have_nvcc], [CUDA kernels], [${cuda_missing:-no working nvcc (see config.log)}])

_GPUBUF_CUDA_PART([CUBLAS], [cublas_v2.h], [-lcublas], [cublasCreate], [cuBLAS in the examples])
_GPUBUF_CUDA_PART([CUSPARSE], [cusparse.h], [-lcusparse], [cusparseCreate], [cuSPARSE in the examples])
_GPUBUF_CUDA_PART([NCCL], [nccl.h], [-lnccl], [ncclGetVersion], [the NCCL example])
_GPUBUF_CUDA_PART([NVTX], [nvtx3/nvToolsExt.h], [-ldl], [nvtxMarkA], [NVTX ranges])
dnl NVTX is all in its headers, and the plugin that uses it must not get the toolkit's run path.
NVTX_LIBS=${NVTX_LIBS:+-ldl}
])
