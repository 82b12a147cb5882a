# `make installcheck` tests the installed extension on the running server that PGHOST and the like
# name. PGXS's own rule would run all files in one database; here each gets a new one.

REGRESS = $(sort $(basename $(notdir $(filter-out sql/facevec--%,$(wildcard sql/*.sql)))))
ISOLATION = $(sort $(basename $(notdir $(wildcard test/specs/*.spec))))
PGTAP = $(sort $(wildcard test/pgtap/*.sql))
RESULTS = $(BUILD)/results

REGRESS_OPTS += --load-extension=facevec --outputdir=$(RESULTS)
ISOLATION_OPTS += --load-extension=facevec --outputdir=$(RESULTS) --inputdir=test
TAP_PSQL = $(bindir)/psql -XqAt -v ON_ERROR_STOP=1

.PHONY: installcheck

# Tables this small reach the engine only if a device is named.
installcheck: export PGOPTIONS := -c facevec.device=cpu $(PGOPTIONS)
installcheck:
	@mkdir -p $(RESULTS)
	@for name in $(REGRESS); do $(pg_regress_installcheck) $(REGRESS_OPTS) $$name || exit; done
	@for name in $(ISOLATION); do \
	    $(pg_isolation_regress_installcheck) $(ISOLATION_OPTS) $$name || exit; done
	@for file in $(PGTAP); do \
	    $(TAP_PSQL) -d postgres -c 'SET client_min_messages = warning' \
	        -c 'DROP DATABASE IF EXISTS $(CONTRIB_TESTDB)' \
	        -c 'CREATE DATABASE $(CONTRIB_TESTDB) TEMPLATE template0' -c '\c $(CONTRIB_TESTDB)' \
	        -c 'CREATE EXTENSION facevec' -c 'CREATE EXTENSION pgtap' && \
	    prove --failures --comments --exec '$(TAP_PSQL) -d $(CONTRIB_TESTDB) -f' $$file || exit; done
