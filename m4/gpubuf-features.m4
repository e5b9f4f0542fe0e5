# Dependencies: the error that names the required ones, and the summary of what is left out.

# GPUBUF_FEATURE(NAME, yes|no, WHAT IT GIVES, WHY IT IS MISSING)
# Sets HAVE_NAME, both the Automake conditional and the C macro.
AC_DEFUN([GPUBUF_FEATURE], [
AS_IF([test "$2" = yes],
    [AC_DEFINE([HAVE_$1], [1])
     gpubuf_found="$gpubuf_found $1"],
    [gpubuf_left_out="$gpubuf_left_out
    $3: $4"])
AM_CONDITIONAL([HAVE_$1], [test "$2" = yes])
])

# GPUBUF_MISSING(NAME, DEBIAN PACKAGE): notes a required dependency for GPUBUF_STOP_IF_MISSING.
AC_DEFUN([GPUBUF_MISSING],
    [gpubuf_missing="${gpubuf_missing:+$gpubuf_missing, }$1" gpubuf_packages="$gpubuf_packages $2"])

AC_DEFUN([GPUBUF_STOP_IF_MISSING], [
AS_IF([test -n "$gpubuf_missing"],
    [AC_MSG_ERROR([gpubuf cannot be built without $gpubuf_missing. On Debian or Ubuntu:
    apt-get install$gpubuf_packages])])
])

# GPUBUF_SYSTEM_INCLUDES(VARIABLE): turns -I into -isystem, to keep our warnings to our code.
AC_DEFUN([GPUBUF_SYSTEM_INCLUDES], [$1=`echo " $$1" | sed 's/ -I/ -isystem /g'`])

# GPUBUF_PACKAGE(NAME, PKG-CONFIG MODULE, WHAT IT GIVES, DEBIAN PACKAGE)
# A feature that also sets NAME_CFLAGS and NAME_LIBS.
AC_DEFUN([GPUBUF_PACKAGE], [
PKG_CHECK_MODULES([$1], [$2], [gpubuf_have=yes], [gpubuf_have=no])
GPUBUF_SYSTEM_INCLUDES([$1_CFLAGS])
GPUBUF_FEATURE([$1], [$gpubuf_have], [$3], [no $2 (Debian: $4)])
])

# GPUBUF_MPI: sets HAVE_MPI, MPI_CFLAGS, MPI_LIBS and MPIEXEC. Clusters often lack a .pc file,
# so the flags may also come from mpicc.
AC_DEFUN([GPUBUF_MPI], [
AC_ARG_VAR([MPICC], [MPI compiler wrapper, asked for its flags])
AC_ARG_VAR([MPIEXEC], [MPI launcher])
AC_PATH_PROGS([MPICC], [mpicc])
AC_PATH_PROGS([MPIEXEC], [mpiexec mpirun])
AS_IF([test -z "$MPI_LIBS" && test -n "$MPICC"],
    [for gpubuf_flag in `$MPICC -show 2>/dev/null`; do
         AS_CASE([$gpubuf_flag],
             [-I*], [MPI_CFLAGS="$MPI_CFLAGS $gpubuf_flag"],
             [-L* | -l* | -Wl,*], [MPI_LIBS="$MPI_LIBS $gpubuf_flag"])
     done])
AS_IF([test -n "$MPI_LIBS"], [have_mpi=yes],
    [PKG_CHECK_MODULES([MPI], [mpi], [have_mpi=yes], [have_mpi=no])])
GPUBUF_SYSTEM_INCLUDES([MPI_CFLAGS])
GPUBUF_FEATURE([MPI], [$have_mpi], [the MPI example], [no MPI (Debian: libopenmpi-dev)])
])

AC_DEFUN([GPUBUF_SUMMARY], [
AS_ECHO(["
$PACKAGE_STRING
  prefix:       $prefix
  CUDA Toolkit: ${CUDA_ROOT:-none}
  sanitizer:    ${SANITIZER:-none}
  assertions:   $enable_assertions
  found:       ${gpubuf_found:- nothing optional}
  left out:${gpubuf_left_out:-     nothing}
"])
])
