ACLOCAL_AMFLAGS = -I build-aux

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/lib -I$(srcdir)/tests \
	$(HIREDIS_CFLAGS) $(XXHASH_CFLAGS) $(ZSTD_CFLAGS) $(OPENSSL_CFLAGS) \
	$(LIBEVENT_CFLAGS) $(LIBUV_CFLAGS) $(CHECK_CFLAGS) \
	-DEXAMPLES_DIR='"$(abs_builddir)/examples"' \
	-DPACKHASH_COMMAND='"$(abs_builddir)/tools/packhash"'
WARNINGS = -Wall -Wextra -Wshadow -Wmissing-prototypes -Wstrict-prototypes $(WERROR)
STRICT_WARNINGS = -Wpedantic -Wconversion -Wformat=2 -Wundef -Wvla -Wwrite-strings
AM_CFLAGS = -std=c23 -pthread $(WARNINGS)
LIBRARY_CFLAGS = $(AM_CFLAGS) $(STRICT_WARNINGS) -fno-semantic-interposition
LIBRARY_LDFLAGS = -version-info 0:0:0 -no-undefined -Wl,--version-script=$(srcdir)/lib/packhash.map

pkgconfigdir = $(libdir)/pkgconfig
headerdir = $(includedir)/packhash

# The Lua directory cannot be named, since make would try to build it from scripts.c.
EXTRA_DIST = CHANGELOG.md README.md docs run .clang-format .clang-tidy build-aux/embed-scripts \
	build-aux/check-includes build-aux/packages.sh build-aux/unrun-lines.awk lib/packhash.map \
	$(srcdir)/lib/store/scripts/*.lua tests/fuzz tests/installed

include man/pages.am
include cmake/package.am

uninstall-hook:
	rmdir $(DESTDIR)$(headerdir) $(DESTDIR)$(cmakedir) 2>/dev/null || true

# Automake's own list passes over links and directories.
distuninstallcheck_listfiles = find . ! -type d -o -name packhash

# ---- The pure core: a library of its own, and part of libpackhash ----

lib_LTLIBRARIES = libpackhash-core.la
pkgconfig_DATA = lib/packhash-core.pc
header_HEADERS = include/packhash/core.h include/packhash/options.h include/packhash/status.h

libpackhash_core_la_SOURCES = \
	lib/util/bytes.c lib/util/bytes.h \
	lib/core/classic_hash.c lib/core/classic_hash.h \
	lib/util/error.c lib/util/error.h \
	lib/core/options.c lib/core/options.h lib/core/storage_format.h
libpackhash_core_la_CFLAGS = $(LIBRARY_CFLAGS)
libpackhash_core_la_LDFLAGS = $(LIBRARY_LDFLAGS)
libpackhash_core_la_LIBADD = -lm

if WITH_CLIENT

include lib/library.am

# ---- Adapters: one library each, since libevent and libev cannot share a process ----

lib_LTLIBRARIES += libpackhash-libevent.la
pkgconfig_DATA += adapters/packhash-libevent.pc
header_HEADERS += include/packhash/libevent.h
libpackhash_libevent_la_SOURCES = adapters/libevent.c
libpackhash_libevent_la_CFLAGS = $(LIBRARY_CFLAGS)
libpackhash_libevent_la_LDFLAGS = $(LIBRARY_LDFLAGS)
libpackhash_libevent_la_LIBADD = $(LIBEVENT_LIBS)
ON_LIBEVENT = libpackhash-libevent.la libpackhash.la $(HIREDIS_LIBS) $(LIBEVENT_LIBS) -lm

if WITH_LIBEV
lib_LTLIBRARIES += libpackhash-libev.la
pkgconfig_DATA += adapters/packhash-libev.pc
header_HEADERS += include/packhash/libev.h
libpackhash_libev_la_SOURCES = adapters/libev.c
libpackhash_libev_la_CFLAGS = $(LIBRARY_CFLAGS) -fno-strict-aliasing
libpackhash_libev_la_LDFLAGS = $(LIBRARY_LDFLAGS)
libpackhash_libev_la_LIBADD = -lev
ON_LIBEV = libpackhash-libev.la libpackhash.la $(HIREDIS_LIBS) -lev -lm
endif

if WITH_LIBUV
lib_LTLIBRARIES += libpackhash-libuv.la
pkgconfig_DATA += adapters/packhash-libuv.pc
header_HEADERS += include/packhash/libuv.h
libpackhash_libuv_la_SOURCES = adapters/libuv.c
libpackhash_libuv_la_CFLAGS = $(LIBRARY_CFLAGS)
libpackhash_libuv_la_LDFLAGS = $(LIBRARY_LDFLAGS)
libpackhash_libuv_la_LIBADD = $(LIBUV_LIBS)
ON_LIBUV = libpackhash-libuv.la libpackhash.la $(HIREDIS_LIBS) $(LIBUV_LIBS) -lm
endif

include tools/command.am

# ---- Examples ----

noinst_PROGRAMS = examples/libevent examples/borrowed examples/http_cache examples/demo
# Our libraries are linked in, so that the programs run in place and tests reach internal symbols.
AM_LDFLAGS = -static
examples_libevent_LDADD = $(ON_LIBEVENT)
examples_borrowed_LDADD = $(ON_LIBEVENT)
examples_http_cache_SOURCES = examples/http_cache.c examples/http_origin.c examples/http_origin.h \
	examples/http_requests.c examples/http_requests.h
examples_http_cache_LDADD = $(ON_LIBEVENT)
examples_demo_SOURCES = examples/demo.c examples/private_server.c examples/private_server.h
examples_demo_LDADD = $(ON_LIBEVENT)
if WITH_LIBEV
noinst_PROGRAMS += examples/libev
examples_libev_LDADD = $(ON_LIBEV)
endif
if WITH_LIBUV
noinst_PROGRAMS += examples/libuv
examples_libuv_LDADD = $(ON_LIBUV)
endif

include tests/bench/bench.am

# ---- Tests ----

installcheck-local:
	$(SHELL) $(srcdir)/tests/installed/run.sh $(prefix)

if WITH_CHECK

include tests/suites.am

else

check-local:
	@echo "The tests need Check: on Debian, install check and configure again" >&2; exit 1

endif

endif
