# Tasks for users and contributors; docs/contributing.md describes them.

MAKEFLAGS += --no-print-directory
export PG_CONFIG

JOBS ?= $(shell nproc)
SEEDS ?= 200
packages := scripts/install-packages build
build := $(MAKE) --silent --jobs=$(JOBS)
archive := mdm_events-$(VERSION_OF_EXTENSION)

# $(call python,FLAGS): Python, with the harness pointed at what those flags have built.
python = MDM_BUILD=$$($(MAKE) --silent $(1) print-BUILD) scripts/python

demo:
	@$(packages) run $(if $(filter local,$(KAFKA)),kafka)
	@$(build) all
	@$(call python) scripts/demo.py $(if $(KAFKA),--kafka=$(KAFKA)) $(if $(UPSTREAM),--upstream=$(UPSTREAM))

test:
	@$(packages) run kafka test
	@$(build) WERROR=1 all
	@$(build) DEV=1 SANITIZE=1 unit
	@cut -d' ' -f1 test/released/commits | grep -Fvx $(VERSION_OF_EXTENSION) | xargs -n1 scripts/build-release >/dev/null
	@$(call python) -m pytest --numprocesses=$(JOBS) --maxprocesses=4 --dist=worksteal $(ARGS)

test-all:
	@scripts/test-versions 15 16 17 18
	@$(MAKE) test-spark

test-spark:
	@$(packages) run kafka
	@$(build) WERROR=1 all
	@$(call python) -m pytest -m spark $(ARGS)

soak:
	@$(packages) run kafka test
	@$(build) WERROR=1 all
	@MDM_SEEDS=$(SEEDS) $(build) unit FILTER='*DeliveryModel*'
	@$(call python) -m pytest -m soak --seeds=$(SEEDS) $(ARGS)

fuzz:
	@$(packages) fuzz
	@$(build) fuzzers
	@$(MAKE) --silent run-fuzzers

bench:
	@$(packages) run kafka bench
	@$(build) all bench-programs
	@$(call python) -m bench $(ARGS)

lint:
	@$(packages) run lint
	@scripts/lint $(CHECKS)

format:
	@$(packages) run lint
	@scripts/lint fix

freeze:
	@$(packages) run
	@$(build) all
	@$(call python) -m harness.release

# In a clone, archives and packages hold what is committed, not the working tree.
dist:
	@mkdir -p build/dist
	git archive --prefix=$(archive)/ --output=build/dist/$(archive).zip HEAD
	git archive --prefix=$(archive)/ --output=build/dist/$(archive).tar.gz HEAD

deb:
	@$(packages) deb
	rm -rf build/deb && mkdir -p build/deb/$(archive)
	$(if $(wildcard .git),git archive HEAD,tar -c --exclude=./build .) | tar -x -C build/deb/$(archive)
	cd build/deb/$(archive) && pg_buildext updatecontrol && \
		env -u MAKEFLAGS -u PG_CONFIG dpkg-buildpackage --build=binary --no-sign --jobs=$(JOBS)
	@ls build/deb/*.deb

test-install:
	@$(packages) run kafka
	@scripts/python scripts/test_install.py

# Scripts that were written for release 1.0 call it this.
install-check: test-install

dev:
	@$(MAKE) DEV=1 all

dev-unit:
	@$(MAKE) DEV=1 unit

dev-regress: dev
	@$(call python,DEV=1) -m harness.regress $(if $(ACCEPT),--accept) $(TESTS)

dev-e2e: dev
	@$(call python,DEV=1) -m pytest $(ARGS)

dev-psql: dev
	@$(call python,DEV=1) -m harness.serve psql

.PHONY: $(TASKS)
