# The targets that .github/workflows/release.yml calls. Part of the Makefile; see CONTRIBUTING.md.

REPOSITORY ?= spokegate
CHART_REPOSITORY ?= $(REPOSITORY)/charts
# The project's page on GitHub, below which the release's files will be.
PROJECT_URL ?=
# A cosign key. With it nothing goes to a transparency log. Without it the workflow's identity signs, and that is logged.
SIGNING_KEY ?=
# For a registry with no TLS.
PLAIN_HTTP ?=
PLATFORMS ?= linux-x86_64 linux-aarch64 darwin-x86_64 darwin-arm64 windows-x86_64
DIST ?= dist
IMAGE ?= $(REPOSITORY):$(VERSION)
BUILDER ?= $(firstword $(foreach name,docker podman buildah,$(shell command -v $(name))) docker)

MACHINE := $(shell uname -m)
ifeq ($(OS),Windows_NT)
PLATFORM := windows-$(MACHINE)
EXE := .exe
# So that the CLI needs no Visual C++ runtime, and its build no NASM.
release-cli: export RUSTFLAGS := -C target-feature=+crt-static
release-cli: export AWS_LC_SYS_PREBUILT_NASM := 1
else
PLATFORM := $(shell uname -s | tr A-Z a-z)-$(MACHINE)
endif
FILES := $(DIST)/release
RELEASE := spokegate-$(VERSION)-$(PLATFORM)
SHIPPED := spokegate spokegate-sidecar spokegate-filter spokegate-half-close
# The oldest with which the CLI can be static. The Envoy image has 2.35.
GLIBC := 2.34
BUILD_ENV := $(TOOLS)/release-build
PUBLISH_ENV := $(TOOLS)/release-publish
HELM ?= $(BIN)/helm
SYFT := SYFT_CHECK_FOR_APP_UPDATE=false "$(PUBLISH_ENV)/bin/syft" scan --quiet --source-version $(VERSION)
COSIGN := "$(PUBLISH_ENV)/bin/cosign"
SIGN := --yes $(if $(SIGNING_KEY),--key "$(abspath $(SIGNING_KEY))" --use-signing-config=false --tlog-upload=false)

.PHONY: image dist dist-linux dist-charts release-check release-linux release-cli release-files release-push

image: static-programs ## Build the container image, named IMAGE
	@! ldd "$(OUT)/spokegate" 2>/dev/null | grep -q '=>' || { echo "The CLI is not static: run 'cargo clean --profile $(PROFILE) -p spokegate'." >&2; exit 1; }
	install -D -t $(DIST)/image "$(OUT)/spokegate" "$(OUT)/spokegate-sidecar"
	cp "$(MODULE)" $(DIST)/image/filter.wasm
	cp "$(HALF_CLOSE)" $(DIST)/image/half_close.so
	"$(BUILDER)" build --file Containerfile --tag "$(IMAGE)" $(if $(BASE),--build-arg "BASE=$(BASE)") \
		--label org.opencontainers.image.version=$(VERSION) \
		$(if $(PROJECT_URL),--label "org.opencontainers.image.source=$(PROJECT_URL)") $(DIST)/image

dist: dist-linux dist-charts ## Put the CLI, the filter, the charts and the image into dist/release
	cd $(FILES) && sha256sum -- spokegate* >SHA256SUMS

dist-linux: image
	rm -rf $(FILES) && mkdir $(FILES)
	tar -czf $(FILES)/$(RELEASE).tar.gz --owner 0 --group 0 LICENSE -C $(DIST)/image spokegate
	cp $(DIST)/image/filter.wasm $(FILES)/spokegate-filter-$(VERSION).wasm
	cp $(DIST)/image/half_close.so $(FILES)/$(RELEASE)-half_close.so
ifeq ($(notdir $(BUILDER)),buildah)
	"$(BUILDER)" push "$(IMAGE)" "docker-archive:$(FILES)/$(RELEASE)-image.tar:$(IMAGE)"
else
	"$(BUILDER)" save --output $(FILES)/$(RELEASE)-image.tar "$(IMAGE)"
endif

dist-charts:
	rm -rf $(DIST)/charts && cp -RL charts $(DIST)/charts
	sed -i 's|^  repository: spokegate$$|  repository: $(REPOSITORY)|' $(DIST)/charts/*/values.yaml
	"$(HELM)" package $(DIST)/charts/*/ --version $(VERSION) --app-version $(VERSION) --destination $(FILES)

release-check: $(BUILD_ENV)/.installed $(PUBLISH_ENV)/.installed ## Check that TAG is the version, and that no crate has an advisory
	@test "$(TAG)" = v$(VERSION) || { echo "TAG is '$(TAG)', and Cargo.toml makes it v$(VERSION)." >&2; exit 1; }
	PATH="$(abspath $(BUILD_ENV))/env/bin:$$PATH" "$(PUBLISH_ENV)/bin/cargo-deny" --locked check advisories

# A target folder of its own, since cargo does not notice another C library.
release-linux: $(BUILD_ENV)/.installed ## Build this Linux machine's image and CLI, for glibc 2.34
	$(MAKE) dist-linux --assume-old=toolchain TOOLS="$(BUILD_ENV)" CARGO_TARGET_DIR="$(CARGO_TARGET_DIR)/glibc-$(GLIBC)"

release-cli: ## Build the CLI's archive on macOS or Windows, with rustup
	RUSTUP_TOOLCHAIN=$(shell sed -n 's/.*- rust=//p' release/build.yml) cargo build --locked --profile $(PROFILE) --package spokegate
	mkdir -p $(FILES) $(DIST)/cli && cp LICENSE "$(OUT)/spokegate$(EXE)" $(DIST)/cli
	$(DIST)/cli/spokegate --version
	COPYFILE_DISABLE=1 tar -czf $(FILES)/$(RELEASE).tar.gz -C $(DIST)/cli LICENSE spokegate$(EXE)

release-files: HELM := $(PUBLISH_ENV)/bin/helm
release-files: $(BUILD_ENV)/.installed $(PUBLISH_ENV)/.installed dist-charts ## Add charts, SBOMs, krew's manifest and signed checksums
	@test -n "$(PROJECT_URL)" || { echo "Set PROJECT_URL, such as https://github.com/example/spokegate." >&2; exit 1; }
	release/krew.sh "$(PROJECT_URL)" $(VERSION) $(FILES) $(PLATFORMS) >$(FILES)/spokegate.yaml
	mkdir -p $(DIST)/crates && PATH="$(abspath $(BUILD_ENV))/env/bin:$$PATH" release/shipped-crates.sh $(SHIPPED) >$(DIST)/crates/Cargo.lock
	$(SYFT) --source-name spokegate dir:$(DIST)/crates --output spdx-json=$(FILES)/spokegate-$(VERSION)-crates.spdx.json
	for image in $(FILES)/*-image.tar; do \
		$(SYFT) --source-name "$(REPOSITORY)" "docker-archive:$$image" --output "spdx-json=$${image%.tar}.spdx.json" || exit; done
	cd $(FILES) && sha256sum -- spokegate* >SHA256SUMS
	$(COSIGN) sign-blob $(SIGN) --bundle $(FILES)/SHA256SUMS.sigstore.json $(FILES)/SHA256SUMS

# Each is signed by the digest that its push returned, since a tag can move.
release-push: $(PUBLISH_ENV)/.installed ## Push and sign the image and both charts; needs buildah
	@echo "$(REPOSITORY)" | grep -q '^[^/]*[.:][^/]*/' || { echo "Set REPOSITORY, with its registry, such as ghcr.io/example/spokegate." >&2; exit 1; }
	@tar -xzOf $(FILES)/spokegate-hub-$(VERSION).tgz spokegate-hub/values.yaml | grep -qxF '  repository: $(REPOSITORY)' \
		|| { echo "The charts name another image: run 'make release-files' with this REPOSITORY." >&2; exit 1; }
	cd $(FILES) && sha256sum --quiet --check SHA256SUMS
	! buildah manifest exists localhost/spokegate-index || buildah manifest rm localhost/spokegate-index
	buildah manifest create localhost/spokegate-index \
		$(patsubst %,docker-archive:$(FILES)/spokegate-$(VERSION)-%-image.tar,$(filter linux-%,$(PLATFORMS)))
	buildah manifest push --all --rm --format oci $(if $(PLAIN_HTTP),--tls-verify=false) --digestfile $(DIST)/digest \
		localhost/spokegate-index "docker://$(IMAGE)"
	$(COSIGN) sign $(SIGN) $(if $(PLAIN_HTTP),--allow-http-registry) --recursive "$(REPOSITORY)@$$(cat $(DIST)/digest)"
	for chart in spokegate-hub spokegate-agent; do \
		"$(PUBLISH_ENV)/bin/helm" push $(if $(PLAIN_HTTP),--plain-http) $(FILES)/$$chart-$(VERSION).tgz \
			"oci://$(CHART_REPOSITORY)" >$(DIST)/pushed 2>&1 || { cat $(DIST)/pushed >&2; exit 1; }; \
		$(COSIGN) sign $(SIGN) $(if $(PLAIN_HTTP),--allow-http-registry) \
			"$(CHART_REPOSITORY)/$$chart@$$(sed -n 's/^Digest: //p' $(DIST)/pushed)" || exit; done

# Its compiler becomes `cc`, without the library path that it would record, on which a static program crashes.
$(BUILD_ENV)/.installed: release/build.yml
	$(call create-env,$(@D)/env,$<)
	"$(CONDA)" install --yes --quiet --prefix "$(abspath $(@D))/env" --override-channels --channel conda-forge \
		sysroot_linux-$(subst x86_64,64,$(MACHINE))=$(GLIBC)
	find "$(@D)/env/lib/gcc" -name specs -exec sed -i 's/%{!static:-rpath [^}]*}//' {} +
	ln -sf $(MACHINE)-conda-linux-gnu-cc "$(@D)/env/bin/cc"
	@touch $@

$(PUBLISH_ENV)/.installed: release/publish.yml
	$(call create-env,$(@D),$<)
	@touch $@
