package systemfiles

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// acmeSandbox has the ACME account, the certificates and the challenges. Clusters store this name.
const acmeSandbox = "acme"

// maxListed is far more entries than any directory of certificates has.
const maxListed = 10_000

// ForCertificates is a certs.SharedFiles.
type ForCertificates struct{ Pipeline *pipeline.Pipeline }

func (c ForCertificates) target() op.Target { return hidden(c.Pipeline, acmeSandbox) }

func (c ForCertificates) Read(ctx context.Context, path string) (content []byte, etag string, _ error) {
	content, part, err := files.ReadBytes(ctx, c.target(), files.ReadInput{Path: path})
	return content, part.ETag, err
}

func (c ForCertificates) Write(ctx context.Context, path string, content []byte, put sandbox.Put) error {
	_, err := files.Write.Upload(ctx, c.target(), files.WriteInput{Path: path, Put: put}, bytes.NewReader(content))
	return err
}

func (c ForCertificates) Remove(ctx context.Context, path string) error {
	return files.Remove.Do(ctx, c.target(), files.RemoveInput{Path: path, Recursive: true})
}

func (c ForCertificates) Stat(ctx context.Context, path string) (sandbox.FileInfo, error) {
	entry, err := files.Stat.Call(ctx, c.target(), files.StatInput{Path: path})
	return entry.Info, err
}

func (c ForCertificates) List(ctx context.Context, dir string) ([]sandbox.FileInfo, error) {
	return files.List.Call(ctx, c.target(), files.ListInput{Path: dir, Limit: maxListed})
}

// Lock takes the lock of an empty sandbox. Locks nest, so each name has a sandbox of its own.
func (c ForCertificates) Lock(ctx context.Context, name string) error {
	target := hidden(c.Pipeline, fmt.Sprintf("%s-lock-%.8x", acmeSandbox, sha256.Sum256([]byte(name))))
	if err := sandboxes.Create.Do(ctx, target, sandbox.Patch{}); err != nil {
		return err
	}
	_, _, err := sandboxes.Lock(ctx, target)
	return err
}
