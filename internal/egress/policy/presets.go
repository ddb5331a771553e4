package policy

import (
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// balancedHosts are where the usual tools get packages and code, at ports 80 and 443.
var balancedHosts = strings.Fields(`
	registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com nodejs.org jsr.io npm.jsr.io
	pypi.org files.pythonhosted.org conda.anaconda.org repo.anaconda.com
	proxy.golang.org sum.golang.org go.dev
	crates.io index.crates.io static.crates.io static.rust-lang.org
	rubygems.org index.rubygems.org packagist.org repo.packagist.org api.nuget.org
	repo.maven.apache.org repo1.maven.org plugins.gradle.org plugins-artifacts.gradle.org services.gradle.org
	downloads.gradle.org
	deb.debian.org security.debian.org archive.ubuntu.com security.ubuntu.com ports.ubuntu.com dl-cdn.alpinelinux.org
	index.docker.io registry-1.docker.io auth.docker.io production.cloudflare.docker.com production.cloudfront.docker.com
	docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com ghcr.io
	github.com api.github.com codeload.github.com *.githubusercontent.com gitlab.com bitbucket.org codeberg.org`)

// balancedPaths are the places to which some of balancedHosts redirect. Only these paths are allowed, because the same
// hosts also serve other customers, and may accept uploads.
var balancedPaths = []sandbox.Rule{
	readsOf("storage.googleapis.com", "/proxy-golang-org-prod/*"), // large modules, from proxy.golang.org
	readsOf("dl.google.com", "/go/*"),                             // Go itself, from go.dev

	readsOf("binstar-cio-packages-prod.s3.amazonaws.com", "/*"), // the smaller channels of conda.anaconda.org
	readsOf("bbuseruploads.s3.amazonaws.com", "/*"),             // the downloads of bitbucket.org
	readsOf("cdn.artifacts.gitlab-static.net", "/*"),            // the build artifacts of gitlab.com
}

func readsOf(host, path string) sandbox.Rule {
	return sandbox.Rule{Host: host, Ports: []int{443}, Methods: []string{"GET", "HEAD"}, Paths: []string{path}}
}

// presetRules returns the rules that a preset adds after a network's own rules.
func presetRules(preset string) []sandbox.Rule {
	if preset == sandbox.Balanced {
		return balancedPaths
	}
	return nil
}

func presetAllows(preset string, t Target) bool {
	return preset == sandbox.Open || preset == sandbox.Balanced && slices.Contains([]uint16{0, 80, 443}, t.Port) &&
		slices.ContainsFunc(balancedHosts, func(pattern string) bool { return Covers(pattern, t.Host) })
}
