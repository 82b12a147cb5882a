# The extension is built by PGXS; the programs it starts are built by src/*/build.mk.
EXTENSION = facevec
MODULE_big = facevec
EXTENSION_VERSION = 1.1
INSTALL_SQL = sql/facevec--$(EXTENSION_VERSION).sql
UPDATE_SQL = sql/facevec--1.0--$(EXTENSION_VERSION).sql
DATA_built = $(INSTALL_SQL) $(UPDATE_SQL)

PG_CONFIG ?= pg_config
BUILD = .build

SERVER_FOLDERS = common common/text type heap link mirror search join target plan index identify \
                 evaluate image admin
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c $(SERVER_FOLDERS:%=src/%/*.c)))

# Contraction would make distances and hashes differ between machines.
PG_CFLAGS = -std=gnu11 -ffp-contract=off -Wno-declaration-after-statement $(WERROR)
# Only what the server calls is exported. From 16 on, PGXS says this itself.
PG_CFLAGS += -fvisibility=hidden '-DPGDLLEXPORT=__attribute__((visibility("default")))'
PG_CPPFLAGS = -Isrc -MMD -MP $(if $(ASSERTIONS),-DUSE_ASSERT_CHECKING=1)
EXTRA_CLEAN = $(BUILD)/obj $(BUILD)/bin $(BUILD)/chosen $(OBJS:.o=.d)

# Files that change when their variable does, for objects to depend on.
CHOSEN_ASSERTIONS = $(BUILD)/chosen/ASSERTIONS.txt
CHOSEN_SERVER = $(BUILD)/chosen/VERSION_NUM.txt
$(BUILD)/chosen/%.txt: always
	@mkdir -p $(@D) && { echo '$($*)' | cmp -s - $@ || echo '$($*)' > $@; }

# test/installcheck.mk has its own rule.
NO_INSTALLCHECK = 1

include src/programs.mk $(wildcard src/*/build.mk)

override with_llvm = no
.DEFAULT_GOAL = all
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))
include $(PGXS)
-include $(OBJS:.o=.d)

all: $(PROGRAMS_built)
ifndef PGXS
	$(error PostgreSQL's development files are missing: install them, set PG_CONFIG, or run make demo)
endif

$(OBJS): Makefile $(CHOSEN_ASSERTIONS) $(CHOSEN_SERVER)

# $(call in_order,FOLDERS): their SQL files, by file name.
in_order = $(foreach name,$(sort $(notdir $(wildcard $(1:%=sql/%/*.sql)))),$(wildcard $(1:%=sql/%/$(name))))

# What is new in this version is written once, in sql/added, and goes into both scripts.
$(INSTALL_SQL): $(call in_order,parts added)
$(UPDATE_SQL): $(call in_order,update added)
$(DATA_built): $(wildcard sql/*/)
	cat $(filter %.sql,$^) > $@

install: install-programs
install-programs: $(PROGRAMS_built) installdirs
	for program in $(PROGRAMS_built); do $(INSTALL_PROGRAM) $$program '$(DESTDIR)$(pkglibdir)/'; done

uninstall: uninstall-programs
uninstall-programs:
	rm -f $(addprefix '$(DESTDIR)$(pkglibdir)'/,$(notdir $(PROGRAMS_built)))

.PHONY: always install-programs uninstall-programs

include src/packages.mk test/installcheck.mk test/tasks.mk
