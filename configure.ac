AC_INIT([libpackhash], [0.1.0])
AC_CONFIG_SRCDIR([include/packhash/packhash.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability -Wno-override])
AM_SILENT_RULES([yes])

AS_IF([test -z "$CC$host_alias"], [
    AC_CHECK_PROGS([any_compiler], [gcc cc clang])
    AS_IF([test -z "$any_compiler"],
        [AC_MSG_ERROR([no C compiler was found; install GCC 16 or later])])
])
AC_PROG_CC
AC_MSG_CHECKING([whether the compiler is new enough])
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
        #if __GNUC__ < 16 && __clang_major__ < 22
        #error
        #endif
    ]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([$CC is too old; install GCC 16 or Clang 22, or later, and name it in CC])])
AM_PROG_AR
m4_ifndef([LT_INIT], [m4_fatal([libtool.m4 was not found; on Debian, install libtool])])
LT_INIT
m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg.m4 was not found; on Debian, install pkg-config])])
PKG_PROG_PKG_CONFIG

AC_ARG_ENABLE([client],
    [AS_HELP_STRING([--disable-client], [build only libpackhash-core, which needs no other library])],
    [], [enable_client=yes])
AC_ARG_WITH([tls], [AS_HELP_STRING([--without-tls], [leave out rediss://, and so libssl])])
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
AS_IF([test "x$enable_werror" = xyes], [AC_SUBST([WERROR], [-Werror])])

dnl PACKHASH_MISSING(what, Debian package): all are reported together, so one install is enough.
AC_DEFUN([PACKHASH_MISSING], [missing="${missing:+$missing, }$1" packages="$packages $2"])

dnl PACKHASH_NEED(variable, module, Debian package)
AC_DEFUN([PACKHASH_NEED], [PKG_CHECK_MODULES([$1], [$2], [], [PACKHASH_MISSING([$2], [$3])])])

dnl PACKHASH_WANT(variable, module, Debian package, what it is for)
AC_DEFUN([PACKHASH_WANT],
    [PKG_CHECK_MODULES([$1], [$2], [have_$1=yes],
        [AC_MSG_NOTICE([building without $4, which needs $3])])])

dnl PACKHASH_ADAPTER(variable, loop, Debian package, test that sets have_variable)
AC_DEFUN([PACKHASH_ADAPTER], [
    AC_ARG_WITH([$2], [AS_HELP_STRING([--without-$2], [leave out the $2 adapter])])
    AS_IF([test "x$with_$2" != xno], [$4])
    AS_CASE([$have_$1,$with_$2],
        [yes,*], [AC_DEFINE([WITH_$1])],
        [*,yes], [PACKHASH_MISSING([$2], [$3])],
        [*,], [AC_MSG_NOTICE([building without the $2 adapter, which needs $3])])
])

missing= packages= man_pages=none
AS_IF([test "x$enable_client" = xyes], [
    AS_IF([test -z "$PKG_CONFIG"],
        [AC_MSG_ERROR([pkg-config was not found; on Debian, install pkg-config])])
    PACKHASH_NEED([HIREDIS], [hiredis >= 0.14], [libhiredis-dev])
    dnl hiredis's own headers do not pass our warnings.
    HIREDIS_CFLAGS=$(echo " $HIREDIS_CFLAGS" | sed 's| -I| -isystem |g')
    PACKHASH_NEED([XXHASH], [libxxhash >= 0.8], [libxxhash-dev])
    PACKHASH_NEED([ZSTD], [libzstd >= 1.4], [libzstd-dev])
    AS_IF([test "x$with_tls" = xno],
        [OPENSSL_MODULE=libcrypto],
        [OPENSSL_MODULE=openssl
         AC_DEFINE([WITH_TLS])])
    AC_SUBST([OPENSSL_MODULE])
    PACKHASH_NEED([OPENSSL], [$OPENSSL_MODULE >= 3.0], [libssl-dev])
    PACKHASH_NEED([LIBEVENT], [libevent >= 2.1], [libevent-dev])
    PACKHASH_NEED([JANSSON], [jansson >= 2.10], [libjansson-dev])
    dnl libcsv and libev have no pkg-config file.
    AC_CHECK_LIB([csv], [csv_init], [:], [PACKHASH_MISSING([libcsv], [libcsv-dev])])
    PACKHASH_ADAPTER([LIBEV], [libev], [libev-dev],
        [AC_CHECK_HEADER([ev.h], [AC_CHECK_LIB([ev], [ev_run], [have_LIBEV=yes])])])
    PACKHASH_ADAPTER([LIBUV], [libuv], [libuv1-dev],
        [PKG_CHECK_MODULES([LIBUV], [libuv], [have_LIBUV=yes], [:])])
    PACKHASH_WANT([CHECK], [check >= 0.13], [check], [the tests])
    AS_IF([test -n "$missing"],
        [AC_MSG_ERROR([not found: $missing; on Debian, install$packages])])

    dnl A tarball brings its man pages. A checkout generates them, which runs the built command.
    AS_IF([test -d "$srcdir/man/pages"], [man_pages=shipped], [test "x$cross_compiling" != xyes], [
        AC_CACHE_CHECK([for a python3 with markdown_it], [ac_cv_path_PYTHON],
            [AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
                ["$ac_path_PYTHON" -c 'import markdown_it.tree' 2>/dev/null &&
                    ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:],
                [ac_cv_path_PYTHON=no])])
        AC_SUBST([PYTHON], [$ac_cv_path_PYTHON])
        AS_IF([test "x$PYTHON" != xno], [man_pages=generated],
            [AC_MSG_NOTICE([building without the man pages, which need python3-markdown-it])])
    ])
])

AM_CONDITIONAL([WITH_CLIENT], [test "x$enable_client" = xyes])
AM_CONDITIONAL([WITH_LIBEV], [test "x$have_LIBEV" = xyes])
AM_CONDITIONAL([WITH_LIBUV], [test "x$have_LIBUV" = xyes])
AM_CONDITIONAL([WITH_TLS], [test "x$with_tls" != xno])
AM_CONDITIONAL([WITH_CHECK], [test "x$have_CHECK" = xyes])
AM_CONDITIONAL([WITH_MAN_PAGES], [test "$man_pages" != none])
AM_CONDITIONAL([GENERATE_MAN_PAGES], [test "$man_pages" = generated])

AC_CONFIG_FILES([
    Makefile
    cmake/packhash-config-version.cmake
    lib/packhash.pc
    lib/packhash-core.pc
    adapters/packhash-libevent.pc
    adapters/packhash-libev.pc
    adapters/packhash-libuv.pc
])
AC_OUTPUT
