## One non-recursive build (GNU make). Each folder has a local.am that only appends (+=) to the
## variables below, one line a file. Every file is listed somewhere, headers too, for `make dist`.
##
##   core      core_libgpubuf_core_la_SOURCES += ...; public headers in pkginclude_HEADERS
##   plugin    plugin_LTLIBRARIES += dir/strategy-NAME.la (or flow-NAME.la), with
##             _LDFLAGS = $(PLUGIN_LDFLAGS); it never links the core
##   shared    code for several targets is a noinst_ or check_LTLIBRARIES library
##   command   bin_PROGRAMS, with _LDFLAGS = $(LINK_INSTALLED) and _LDADD = $(CORE_LIB)
##   example   noinst_PROGRAMS, with _LDADD = $(CORE_LIB); .cu sources need $(CUDART_LIBS)
##   test      check_PROGRAMS and TESTS: a Criterion binary (under `if HAVE_CRITERION`, with
##             $(TEST_LIBS)), a plain program, a .sh or a .py. See tests/harness/local.am.
##
## All code is compiled with the same flags, once: do not set per-target _CFLAGS or _CPPFLAGS.
## Symbols are hidden unless marked. Each HAVE_x of configure is a conditional and a C macro.

ACLOCAL_AMFLAGS = -I m4
AM_MAKEFLAGS = --no-print-directory

AM_CPPFLAGS = -D_GNU_SOURCE $(ASSERTION_FLAGS) -DGPUBUF_SYSCONFDIR='"$(sysconfdir)"' \
	-DTOP_SRCDIR='"$(abs_top_srcdir)"' -DTOP_BUILDDIR='"$(abs_top_builddir)"' \
	-I$(top_srcdir)/core/include -I$(top_srcdir) \
	-I$(top_srcdir)/interop/dlpack/include -I$(top_srcdir)/interop/hooks/include \
	-I$(top_srcdir)/interop/cxx/include $(THRUST_CPPFLAGS) \
	$(INIH_CFLAGS) $(ZLIB_CFLAGS) $(JANSSON_CFLAGS) \
	$(CUDA_CPPFLAGS) $(TEST_CFLAGS) $(OPENBLAS_CFLAGS) $(MPI_CFLAGS)
## Packing pairs of pointers into vector registers only lengthens the fast paths.
CODE_FLAGS = -pthread -fvisibility=hidden -fno-plt -fno-semantic-interposition \
	-fno-tree-slp-vectorize $(SANITIZER_FLAGS)
AM_CFLAGS = -std=c11 $(CODE_FLAGS) $(WARN_FLAGS) $(WARN_CFLAGS)
AM_CXXFLAGS = -std=c++17 $(CODE_FLAGS) $(WARN_FLAGS)

## Programs that set no _LDFLAGS are real binaries that run in place, not libtool scripts.
AM_LDFLAGS = -no-install
LINK_INSTALLED = -Wl,-rpath,'$$ORIGIN/$(BIN_TO_LIB)'
## A sanitizer's own symbols may come from the program.
if !SANITIZED
NO_UNDEFINED = -Wl,-z,defs
endif
PLUGIN_LDFLAGS = -module -avoid-version -shared $(NO_UNDEFINED)
CORE_LIB = core/libgpubuf-core.la
## Each has a folder gpubuf/ of headers that are installed together.
PUBLIC_INCLUDES = $(addprefix $(top_srcdir)/,core/include interop/dlpack/include \
	interop/hooks/include interop/cxx/include)

plugindir = $(libdir)/gpubuf
pkgconfigdir = $(libdir)/pkgconfig

lib_LTLIBRARIES =
plugin_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
EXTRA_LTLIBRARIES =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
pkginclude_HEADERS =
noinst_HEADERS =
pkgconfig_DATA =
dist_pkgdata_DATA =
dist_doc_DATA = LICENSE
noinst_DATA =
check_DATA =
dist_man_MANS =
TESTS =
CUDA_TESTS =
BUILT_SOURCES =
EXTRA_DIST = tools/install-packages tools/packages tools/quickstart
CLEANFILES =
DISTCLEANFILES =
## Folders for `make clean` to remove.
CLEAN_DIRS =

## The core comes first: fragments below add to its sources.
include core/library.am
include common/local.am
include core/local.am
include plugins/support/ranges/local.am
include plugins/support/staging/local.am
include plugins/support/recording/local.am
include plugins/backend/cuda/local.am
include plugins/backend/opencl/local.am
include plugins/strategy/host/local.am
include plugins/strategy/pinned/local.am
include plugins/strategy/unified/local.am
include plugins/strategy/opencl/local.am
include plugins/strategy/pool/local.am
include plugins/strategy/trace/local.am
include plugins/flow/async/local.am
include plugins/flow/sync/local.am
include plugins/flow/check/local.am
include plugins/flow/timeline/local.am
include conf/local.am
include tools/gpubuf/local.am
include tools/gpubuf/bench/local.am
include interop/local.am
include interop/torch/local.am
include python/local.am
include examples/local.am
include examples/plugin/local.am
include tests/local.am
include tests/interop/local.am
include docs/api.am
include packaging/local.am
include docs/local.am
include tests/harness/local.am

## The core looks for plugins in the folder `gpubuf` beside itself, in the build tree too.
PLUGIN_LINKS = core/.libs/gpubuf
CLEAN_DIRS += $(PLUGIN_LINKS)
.PHONY: runtime
runtime: $(CORE_LIB) $(plugin_LTLIBRARIES)
	@$(MKDIR_P) $(PLUGIN_LINKS)
	@for plugin in $(basename $(plugin_LTLIBRARIES)); do \
	    link=$(PLUGIN_LINKS)/$${plugin##*/}.so; \
	    test -e $$link || ln -sf ../../../$${plugin%/*}/.libs/$${plugin##*/}.so $$link || exit; \
	done
all-local: runtime

NVCC_V = $(NVCC_V_$(or $(V),$(AM_DEFAULT_VERBOSITY)))
NVCC_V_0 = @echo "  NVCC    " $@;
SUFFIXES = .cu
.cu.o:
	@$(MKDIR_P) $(@D)
	$(NVCC_V)$(NVCC) $(DEFS) $(PUBLIC_INCLUDES:%=-I%) -I$(top_srcdir) \
	    $(if $(filter examples/particles/%,$@),$(THRUST_NVCCFLAGS),$(NVCCFLAGS)) \
	    -Xcompiler -fPIC -MMD -MP -MF $(@:.o=.cu.d) -c -o $@ $<
NVCC_DEPFILES = $(wildcard $(patsubst %.cu,%.cu.d,$(filter %.cu,$(SOURCES))))
-include $(NVCC_DEPFILES)
CLEANFILES += $(NVCC_DEPFILES)

## For .ci/lint, which reads the assertions too.
.PHONY: print-c-flags print-c++-flags
print-c-flags:
	@printf '%s\n' $(DEFS) $(AM_CPPFLAGS) -UNDEBUG -std=c11 $(WARN_FLAGS) $(WARN_CFLAGS)
print-c++-flags:
	@printf '%s\n' $(DEFS) $(AM_CPPFLAGS) -UNDEBUG -xc++ -std=c++17 $(WARN_FLAGS)

clean-local:
	rm -rf $(CLEAN_DIRS)
