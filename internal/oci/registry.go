package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Fetch makes one request, and follows no redirect. In a node it is the egress gate, which adds any credentials.
type Fetch func(*http.Request) (*http.Response, error)

// RoundTrip limits the size of every response except a blob's, whose size the manifest gives.
func (fetch Fetch) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := fetch(r.Clone(r.Context()))
	if err != nil {
		return nil, err
	}
	first := r
	for first.Response != nil {
		first = first.Response.Request
	}
	if parts := strings.Split(first.URL.Path, "/"); response.StatusCode != http.StatusOK || len(parts) < 2 ||
		parts[len(parts)-2] != "blobs" || r.URL.Query().Has("scope") {
		response.Body = http.MaxBytesReader(nil, response.Body, maxDocument)
	}
	response.Request = r
	return response, nil
}

func registryOf(r sandbox.Registry) (name.Registry, error) {
	options := []name.Option{name.StrictValidation}
	if r.PlainHTTP {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(r.Host, options...)
	if err != nil {
		return registry, sandbox.Invalid.Errorf(
			"%.300q is not a registry's host; give one such as ghcr.io, or registry.example.com:5000",
			r.Host,
		)
	}
	return registry, nil
}

// Pull reads an image's manifest and configuration from its registry.
func Pull(ctx context.Context, fetch Fetch, reference string, registries []sandbox.Registry) (*Image, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, sandbox.Invalid.Errorf(
			"%.200q is not an image's reference; give one such as postgres:17, or ghcr.io/acme/app:1",
			reference,
		)
	}
	if slices.ContainsFunc(registries, func(r sandbox.Registry) bool {
		return r.PlainHTTP && strings.EqualFold(r.Host, ref.Context().RegistryStr())
	}) {
		ref, _ = name.ParseReference(reference, name.Insecure)
	}
	image, err := remote.Image(ref, remote.WithContext(ctx), remote.WithTransport(fetch), remote.WithPlatform(platform))
	if refusal, ok := errors.AsType[*transport.Error](err); ok &&
		(refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden) {
		return nil, fmt.Errorf("%w; check its name, and give the registry's user and secret", err)
	}
	if err != nil {
		return nil, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	if size := manifest.Config.Size; size < 0 || size > maxDocument {
		return nil, fmt.Errorf("its configuration has %d bytes, over the limit of %d", size, maxDocument)
	}
	config, err := image.RawConfigFile()
	if err != nil {
		return nil, err
	}
	var blobs []blob
	for _, described := range manifest.Layers {
		blobs = append(blobs, blob{described.Digest, func() (io.ReadCloser, error) {
			layer, err := image.LayerByDigest(described.Digest)
			if err != nil {
				return nil, err
			}
			return layer.Compressed()
		}})
	}
	return newImage(config, blobs)
}

var otherNames = map[string][]string{name.DefaultRegistry: {"registry-1.docker.io"}}

var ecrHost = regexp.MustCompile(`^\d+\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com$`)

// layerRules allows the host to which a registry redirects downloads of layers, if that host is known and no preset has
// it.
func layerRules(registry string) []sandbox.Rule {
	found := ecrHost.FindStringSubmatch(registry)
	if found == nil {
		return nil
	}
	bucket := fmt.Sprintf("prod-%[1]s-starport-layer-bucket.s3.%[1]s.amazonaws.com", found[1])
	return []sandbox.Rule{{Host: bucket, Methods: []string{"GET", "HEAD"}}}
}

// Rules returns the network rules that allow pulling from a registry, and that add the user's password if there is a
// user. It asks the registry which URL takes the password.
func Rules(ctx context.Context, fetch Fetch, r sandbox.Registry) ([]sandbox.Rule, error) {
	registry, err := registryOf(r)
	if err != nil {
		return nil, err
	}
	challenge, err := transport.Ping(ctx, registry, fetch)
	if err != nil {
		return nil, sandbox.BuildFailed.Errorf("the registry %s does not answer: %.1000v", r.Host, err)
	}
	host := (&url.URL{Host: registry.RegistryStr()}).Hostname()
	rules := []sandbox.Rule{{Host: host, Methods: []string{"GET", "HEAD"}}}
	if strings.EqualFold(challenge.Scheme, "bearer") {
		realm, err := url.Parse(challenge.Parameters["realm"])
		if err != nil {
			return nil, sandbox.BuildFailed.Errorf("the registry %s gives no URL for its tokens", r.Host)
		}
		rules = slices.Insert(
			rules,
			0,
			sandbox.Rule{
				Host:    realm.Hostname(),
				Methods: []string{"GET"},
				Paths:   []string{"/" + strings.TrimPrefix(realm.EscapedPath(), "/")},
			},
		)
	}
	rules = append(rules, layerRules(host)...)
	if r.Secret != "" {
		// The gate refuses to send the secret to a host to which the secret is not bound.
		rules[0].BasicAuth = &sandbox.BasicAuth{User: r.User, Password: "${secret:" + r.Secret + "}"}
		rules[0].Cleartext = r.PlainHTTP
		// The registry's token may allow writes, so the rules deny them.
		for _, host := range append(otherNames[host], host) {
			rules = append(
				rules,
				sandbox.Rule{Host: host, Methods: []string{"POST", "PUT", "PATCH", "DELETE"}, Action: "deny"},
			)
		}
	}
	return rules, nil
}
