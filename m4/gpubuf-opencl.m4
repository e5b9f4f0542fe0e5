# GPUBUF_OPENCL
# Sets HAVE_OPENCL. Only the headers are needed, since libOpenCL.so.1 is loaded at run time.
AC_DEFUN([GPUBUF_OPENCL], [
AC_ARG_WITH([opencl],
    [AS_HELP_STRING([--with-opencl], [use the OpenCL headers @<:@default: if found@:>@])],
    [], [with_opencl=auto])
have_opencl=no opencl_missing="configured --without-opencl"
AS_IF([test "$with_opencl" != no],
    [opencl_missing="no CL/cl.h of OpenCL 2.0 or later (Debian: opencl-c-headers)"
     AC_CHECK_DECL([clSVMAlloc], [have_opencl=yes], [], [[
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>]])])
AS_IF([test "$with_opencl:$have_opencl" = yes:no],
    [AC_MSG_ERROR([--with-opencl was given, but there is $opencl_missing])])
GPUBUF_FEATURE([OPENCL], [$have_opencl], [the opencl strategy and the OpenCL kernels],
    [$opencl_missing])

dnl For the layer that tests put before the driver. Older headers lack it.
have_opencl_layers=no
AS_IF([test "$have_opencl" = yes],
    [AC_CHECK_HEADER([CL/cl_layer.h], [have_opencl_layers=yes], [],
         [#define CL_TARGET_OPENCL_VERSION 200])])
AM_CONDITIONAL([HAVE_OPENCL_LAYERS], [test "$have_opencl_layers" = yes])
])
