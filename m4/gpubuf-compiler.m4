# Warnings, sanitizers and assertions.

# GPUBUF_COMPILER_FLAGS
# Sets WARN_FLAGS (C and C++), WARN_CFLAGS, SANITIZER, SANITIZER_FLAGS and the conditional SANITIZED;
# ASSERTION_FLAGS and the conditional ASSERTIONS.
AC_DEFUN([GPUBUF_COMPILER_FLAGS], [
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARN_FLAGS="-Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wundef -Wpointer-arith -Wwrite-strings"
AS_IF([test "$enable_werror" = yes], [WARN_FLAGS="$WARN_FLAGS -Werror"])
AC_SUBST([WARN_FLAGS])
AC_SUBST([WARN_CFLAGS], ["-Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition"])

AC_ARG_ENABLE([sanitizer],
    [AS_HELP_STRING([--enable-sanitizer=address|thread], [build with ASan and UBSan, or with TSan])])
SANITIZER=$enable_sanitizer
dnl UBSan only prints, and the test passes, unless it is told not to recover.
AS_CASE([$SANITIZER],
    [address], [SANITIZER_FLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all"],
    [thread], [SANITIZER_FLAGS="-fsanitize=thread"],
    ["" | no], [SANITIZER=],
    [AC_MSG_ERROR([--enable-sanitizer takes address or thread, not '$SANITIZER'])])
AS_IF([test -n "$SANITIZER"], [SANITIZER_FLAGS="$SANITIZER_FLAGS -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER])
AC_SUBST([SANITIZER_FLAGS])
AM_CONDITIONAL([SANITIZED], [test -n "$SANITIZER"])

AC_ARG_ENABLE([assertions],
    [AS_HELP_STRING([--enable-assertions], [check locks and invariants; implied by a sanitizer])],
    [], [AS_IF([test -n "$SANITIZER"], [enable_assertions=yes], [enable_assertions=no])])
AS_IF([test "$enable_assertions" = yes], [ASSERTION_FLAGS=], [ASSERTION_FLAGS=-DNDEBUG])
AC_SUBST([ASSERTION_FLAGS])
AM_CONDITIONAL([ASSERTIONS], [test "$enable_assertions" = yes])
])
