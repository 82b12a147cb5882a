# Tasks for developers. Each installs what is missing, builds, and runs against a private copy of
# the PostgreSQL installation. Giving PYTHON says that everything is there: nothing is installed.

TESTS ?= test/system
# The whole suite runs on all cores; chosen files do so with PARALLEL=1.
PARALLEL ?= $(filter test/system,$(TESTS))
BENCH ?=
STRESS ?=
# Not ?=, because PGXS sets this too.
PYTHON = $(BUILD)/venv/bin/python
SET_UP = $(if $(filter file,$(origin PYTHON)),test/harness/set-up $(BUILD)/venv,:)
TEST_PACKAGES = default-jdk-headless libpostgresql-jdbc-java
IN_STAGE = PG_CONFIG='$(PG_CONFIG)' test/harness/in-stage
# Run by a second make, because PGXS may be there only after the set-up.
BUILD_TARGETS = $(MAKE) -s --no-print-directory -j$(shell nproc)

.PHONY: demo test bench stress lint unit-tests

demo:
	@$(SET_UP) numpy 'psycopg[binary]'
	@$(BUILD_TARGETS) all
	@$(IN_STAGE) $(PYTHON) test/demo.py

unit-tests: $(UNIT_TESTS)

test:
	@MORE_PACKAGES='$(TEST_PACKAGES)' $(SET_UP) -r test/requirements.txt
	@$(SET_UP) --no-deps langchain-postgres # it asks for an older pgvector, but runs with this one
	@$(BUILD_TARGETS) all unit-tests
	$(IN_STAGE) $(PYTHON) -m pytest --timeout 600 \
	    $(if $(PARALLEL),-n logical --maxprocesses 12 --dist loadfile) $(TESTS)

# These two variables would pin the peers' BLAS to a slow kernel.
bench:
	@$(SET_UP) -r test/requirements.txt $(if $(shell command -v nvidia-smi),torch)
	@$(BUILD_TARGETS) all
	@env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(IN_STAGE) $(PYTHON) -m bench $(BENCH)

stress:
	@$(SET_UP) numpy 'psycopg[binary]'
	@$(BUILD_TARGETS) all
	@$(IN_STAGE) $(PYTHON) -m stress $(STRESS)

lint:
	@MORE_PACKAGES='clang-format clang-tidy cppcheck shellcheck' $(SET_UP) -r test/requirements.txt
	@PG_CONFIG='$(PG_CONFIG)' PYTHON='$(PYTHON)' test/harness/lint

# For test_fuzz.py: a copy of the extension whose types are built with sanitizers.
FUZZED = test/fuzz/types.c $(wildcard src/type/*.c src/common/text/*.c src/image/*.c) src/common/pixels/products.c
unit-tests: $(BUILD)/bin/fuzz_types.so
$(BUILD)/bin/fuzz_types.so: $(FUZZED) $(OBJS)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O1 -g -fPIC -shared -fno-strict-aliasing -ffp-contract=off -D_GNU_SOURCE \
	    -Isrc -I$(includedir_server) -fsanitize=address,undefined,float-cast-overflow \
	    -fno-sanitize-recover=all -Wl,-Bsymbolic,--wrap=palloc,--wrap=palloc0,--wrap=pfree \
	    $(FUZZED) $(filter-out src/facevec.o $(FUZZED:.c=.o),$(OBJS)) $(SHLIB_LINK) -o $@

unit-tests: $(BUILD)/bin/audit_reads.so
$(BUILD)/bin/audit_reads.so: test/modules/audit_reads.c $(CHOSEN_SERVER)
	@mkdir -p $(@D)
	$(CC) -fPIC -shared -D_GNU_SOURCE -I$(includedir_server) $< -o $@
