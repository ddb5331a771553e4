package oci

import "testing"

func TestALoginToECRAlsoOpensItsRegionsBucketOfLayers(t *testing.T) {
	rules := layerRules("123456789012.dkr.ecr.eu-west-1.amazonaws.com")
	if len(rules) != 1 || rules[0].Host != "prod-eu-west-1-starport-layer-bucket.s3.eu-west-1.amazonaws.com" {
		t.Error(rules)
	}
	if rules := layerRules("1.dkr.ecr.x.amazonaws.com.example.net"); rules != nil {
		t.Error(rules)
	}
}
