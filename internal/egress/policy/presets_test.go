package policy

import "testing"

func TestThePresetBalancedAllowsRedirectsOfDownloadsAndNoMoreOfTheirHosts(t *testing.T) {
	p := Policy{Network: network(t, `{"preset": "balanced"}`)}
	for text, allowed := range map[string]bool{
		"production.cloudfront.docker.com 443":                             true,
		"plugins-artifacts.gradle.org 443":                                 true,
		"storage.googleapis.com 443 GET /proxy-golang-org-prod/a-b:c.zip":  true,
		"binstar-cio-packages-prod.s3.amazonaws.com 443 GET /a/b":          true,
		"binstar-cio-packages-prod.s3.amazonaws.com 443 POST /":            false,
		"storage.googleapis.com 443 PUT /proxy-golang-org-prod/a.zip":      false,
		"storage.googleapis.com 443 GET /another-bucket/a":                 false,
		"storage.googleapis.com 443 GET /proxy-golang-org-prod/../other/a": false,
	} {
		if v := p.Decide(target(t, text)); v.Allowed != allowed {
			t.Errorf("%s: %+v", text, v)
		}
	}
	if v := p.Decide(target(t, "storage.googleapis.com 443")); !v.Allowed || !v.Inspect {
		t.Errorf("a connection must be let in only to be looked into: %+v", v)
	}
}
