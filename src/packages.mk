# `make deb` and `make dist` leave a Debian package and a source archive in .build/dist.

DIST = $(BUILD)/dist
RELEASE = facevec-$(EXTENSION_VERSION)
DEB_NAME = postgresql-$(MAJORVERSION)-facevec
DEB_WORK = $(abspath $(BUILD)/deb)
DEB_ROOT = $(DEB_WORK)/debian/tmp
DEB_DOCS = $(DEB_ROOT)/usr/share/doc/$(DEB_NAME)
DEB_MAINTAINER ?= $(shell git log -1 --format='%an <%ae>' 2>/dev/null || \
                          echo "The facevec project <$$(id -un)@$$(hostname)>")
# The libraries of these become dependencies. cuBLAS and cuSOLVER, which a plug-in needs, do not.
DEB_LINKED = facevec.so $(filter-out %.so,$(notdir $(PROGRAMS_built)))
# OpenBLAS names no version of its own accord.
OPENBLAS_VERSION = $(shell dpkg-query -Wf '$${source:Upstream-Version}' libopenblas0)

# A server's minor releases keep the interface of earlier ones, not of later ones.
define DEB_CONTROL
Source: facevec
Section: database
Priority: optional
Maintainer: $(DEB_MAINTAINER)

Package: $(DEB_NAME)
Architecture: any
Depends: postgresql-$(MAJORVERSION) (>= $(VERSION)), $${shlibs:Depends}
Description: exact 1:N face identification for PostgreSQL, on GPU and CPU
 Searches of face embeddings return what a sequential scan would, from a
 compact cache.
endef

.PHONY: deb dist

deb: export CONTROL = $(DEB_CONTROL)
deb: all
	rm -rf $(DEB_WORK)
	umask 022 && $(MAKE) install DESTDIR=$(DEB_ROOT)
	install -d $(DIST) $(DEB_ROOT)/DEBIAN $(DEB_DOCS)
	cp -r README.md docs $(DEB_DOCS)
	echo "$$CONTROL" > $(DEB_WORK)/debian/control
	echo 'libopenblas 0 libopenblas0 (>= $(OPENBLAS_VERSION))' > $(DEB_WORK)/debian/shlibs.local
	printf 'facevec (%s) unstable; urgency=medium\n\n  * See docs/changelog.md.\n\n -- %s  %s\n' \
	    $(EXTENSION_VERSION) "$(DEB_MAINTAINER)" "$$(date -R)" > $(DEB_WORK)/debian/changelog
	gzip -9n < $(DEB_WORK)/debian/changelog > $(DEB_DOCS)/changelog.gz
	chmod -R u=rwX,go=rX $(DEB_ROOT)
	chmod -x $(DEB_ROOT)$(pkglibdir)/*.so
	strip --strip-unneeded $(DEB_ROOT)$(pkglibdir)/facevec*
	patchelf --remove-rpath $(DEB_ROOT)$(pkglibdir)/facevec*
	cd $(DEB_WORK) && dpkg-shlibdeps --warnings=0 $(addprefix $(DEB_ROOT)$(pkglibdir)/,$(DEB_LINKED))
	cd $(DEB_WORK) && dpkg-gencontrol
	cd $(DEB_ROOT) && find usr -type f -exec md5sum {} + > DEBIAN/md5sums
	dpkg-deb --root-owner-group --build $(DEB_ROOT) $(DIST)

dist:
	mkdir -p $(DIST)
	git archive --prefix=$(RELEASE)/ -o $(DIST)/$(RELEASE).tar.gz HEAD
