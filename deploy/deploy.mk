# The tests of deploy/. The Makefile includes this file.

KUBE ?= $(CURDIR)/build/kube

.PHONY: test-deploy

# The tests get a network of their own, with nothing but loopback, since the manifests fix the ports.
test-deploy: $(KUBE)/bin/bwrap
	go build -o build/deploy/ ./cmd/ndl-coord ./cmd/ndl-worker
	PATH="$(KUBE)/bin:$$PATH" NDL_DEPLOY_BIN=$(CURDIR)/build/deploy \
		go test -count=1 -exec 'bwrap --dev-bind / / --unshare-user --unshare-net --die-with-parent' ./deploy

$(KUBE)/bin/bwrap:
	micromamba create --quiet --yes --prefix $(KUBE) --override-channels --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd bubblewrap
