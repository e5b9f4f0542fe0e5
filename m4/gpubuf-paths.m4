# Paths between the install folders, so that an installed prefix can be moved.

# GPUBUF_RELATIVE_PATH(VARIABLE, FROM, TO): the way from one folder to another.
AC_DEFUN([GPUBUF_RELATIVE_PATH], [
$1=$(
    test "$prefix" = NONE && prefix=$ac_default_prefix
    test "$exec_prefix" = NONE && exec_prefix=$prefix
    from="$2" to="$3"
    for _ in 1 2 3; do eval "from=\"$from\" to=\"$to\""; done
    realpath -ms --relative-to="$from" "$to"
) || AC_MSG_ERROR([realpath from GNU coreutils is needed])
AC_SUBST([$1])
])

AC_DEFUN([GPUBUF_RELATIVE_PATHS], [
GPUBUF_RELATIVE_PATH([BIN_TO_LIB], [$bindir], [$libdir])
GPUBUF_RELATIVE_PATH([LIB_TO_INCLUDE], [$libdir], [$includedir])
])
