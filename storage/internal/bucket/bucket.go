// Package bucket keeps the chunks of stores in an S3 bucket. Chunks are grouped into objects called packs.
//
// Bucket.Put writes a pack. A Catalog finds chunks by reading the index at the start of each pack, and its Sweep
// rewrites the packs that hold garbage.
//
// A pack is written once, under a new name. A commit relies on a chunk in an earlier pack only if a root reaches that
// chunk. Writers, readers and any number of sweeps therefore need no lock.
package bucket

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// A pack consists of packMagic, an index entry for each record, and the records. An entry is a hash, a 4-byte length,
// and a byte that is 1 if the chunk refers to others. The pack's name ends with the number of entries, so that one read
// fetches the index. It starts with a number that falls with time, so that the newest pack is listed first.
const (
	packMagic  = "sandbar bucket pack 1\n"
	entryBytes = 32 + 4 + 1
	// PackBytes is the size at which a writer should end a pack.
	PackBytes = 8 << 20
	// callTimeout lets a full pack travel at about 1 Mbit/s.
	callTimeout = time.Minute
)

// A Bucket is an S3 bucket, or the part of one below a prefix.
type Bucket struct {
	client       *minio.Client
	name, prefix string
}

// Parse takes a URL such as https://s3.eu-central-1.amazonaws.com/BUCKET/PREFIX.
func Parse(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "" ||
		strings.Trim(u.Path, "/") == "" {
		return nil, errors.New(
			"--bucket takes the form https://ENDPOINT/BUCKET/PREFIX, with or without a prefix, and with no credentials",
		)
	}
	return u, nil
}

// Open connects to the bucket at a URL, and checks that it can write, list, read and delete objects there.
func Open(ctx context.Context, address string) (*Bucket, error) {
	u, err := Parse(address)
	if err != nil {
		return nil, err
	}
	b := &Bucket{}
	b.name, b.prefix, _ = strings.Cut(strings.Trim(u.Path, "/"), "/")
	transport, err := minio.DefaultTransport(u.Scheme == "https")
	if err != nil {
		return nil, err
	}
	// A connection that hangs must leave time to try another.
	transport.ResponseHeaderTimeout = callTimeout / 4
	b.client, err = minio.New(u.Host, &minio.Options{
		Secure: u.Scheme == "https", Region: os.Getenv("AWS_REGION"), MaxRetries: 3, Transport: transport,
		Creds: findCredentials(),
	})
	if err == nil {
		err = b.probe(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf(
			"cannot use the bucket at %s: %w; it must exist, and the machine's role, "+
				"or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, must allow reading, writing, listing and deleting",
			address,
			err,
		)
	}
	return b, nil
}

// roleTimeout bounds each request for a role's credentials. Outside AWS, nothing answers these requests.
const roleTimeout = 3 * time.Second

// findCredentials looks in the environment, in AWS's file, and then for the role of the pod, the task or the machine.
func findCredentials() *credentials.Credentials {
	role := &credentials.IAM{Client: &http.Client{Timeout: roleTimeout}}
	found := credentials.NewChainCredentials(
		[]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}, role},
	)
	if value, _ := found.GetWithContext(nil); value.AccessKeyID == "" {
		// Fixed, empty credentials keep every request from searching again.
		return credentials.NewStaticV4("", "", "")
	}
	return found
}

func (b *Bucket) probe(ctx context.Context) error {
	const store = "_probe"
	// Some servers create a bucket on the first write, so ask first. An error is ignored, because a key that is
	// restricted to a prefix may not be allowed to ask.
	if exists, err := b.client.BucketExists(ctx, b.name); err == nil && !exists {
		return errors.New("there is no such bucket")
	}
	p, err := b.put(ctx, store, nil)
	if err == nil {
		_, err = b.list(ctx, store)
	}
	if err == nil {
		_, err = b.entries(ctx, p)
	}
	if err == nil {
		err = b.remove(ctx, p)
	}
	return err
}

type pack struct {
	key   string
	count int
	size  int64
}

type entry struct {
	hash           sandbox.Hash
	pack           string
	offset, length int64
	hasRefs        bool
}

// Put writes records as one pack.
func (b *Bucket) Put(ctx context.Context, store string, records []chunks.Record) error {
	_, err := b.put(ctx, store, records)
	return err
}

func (b *Bucket) put(ctx context.Context, store string, records []chunks.Record) (pack, error) {
	data := []byte(packMagic)
	for _, r := range records {
		data = append(binary.BigEndian.AppendUint32(append(data, r.Hash[:]...), uint32(len(r.Bytes))), 0)
		if r.HasRefs {
			data[len(data)-1] = 1
		}
	}
	for _, r := range records {
		data = append(data, r.Bytes...)
	}
	name := fmt.Sprintf("%016x-%s-%d.pack", math.MaxInt64-time.Now().UnixNano(), sandbox.NewID(), len(records))
	p := pack{path.Join(b.prefix, store, name), len(records), int64(len(data))}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := b.client.PutObject(
		ctx,
		b.name,
		p.key,
		bytes.NewReader(data),
		p.size,
		minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true, DisableContentSha256: true},
	)
	return p, err
}

// list returns a store's packs, newest first.
func (b *Bucket) list(ctx context.Context, store string) (packs []pack, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for object := range b.client.ListObjectsIter(ctx, b.name,
		minio.ListObjectsOptions{Prefix: path.Join(b.prefix, store) + "/"}) {
		if object.Err != nil {
			return nil, object.Err
		}
		stem, isPack := strings.CutSuffix(object.Key, ".pack")
		if count, err := strconv.ParseUint(stem[strings.LastIndex(stem, "-")+1:], 10, 24); isPack && err == nil {
			packs = append(packs, pack{object.Key, int(count), object.Size})
		}
	}
	return packs, ctx.Err()
}

// errGone says that a sweep has replaced a pack.
var errGone = errors.New("the pack is gone")

func (b *Bucket) read(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var options minio.GetObjectOptions
	options.SetRange(offset, offset+length-1)
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, key, options)
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, errGone
	}
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, length))
}

func (b *Bucket) entries(ctx context.Context, p pack) ([]entry, error) {
	data, err := b.read(ctx, p.key, 0, int64(len(packMagic)+p.count*entryBytes))
	if err != nil {
		return nil, err
	}
	return parseEntries(p, data)
}

func parseEntries(p pack, data []byte) (entries []entry, _ error) {
	offset := int64(len(data))
	data, ok := bytes.CutPrefix(data, []byte(packMagic))
	for ; ok && len(data) >= entryBytes; data = data[entryBytes:] {
		e := entry{sandbox.Hash(data), p.key, offset, int64(binary.BigEndian.Uint32(data[32:])), data[36] != 0}
		entries = append(entries, e)
		offset = offset + e.length
	}
	if !ok || len(entries) != p.count || offset != p.size {
		return nil, sandbox.Corrupt.Errorf("pack %s is damaged, or in a format that this build does not read", p.key)
	}
	return entries, nil
}

func (b *Bucket) remove(ctx context.Context, p pack) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := b.client.RemoveObject(ctx, b.name, p.key, minio.RemoveObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		// Google Cloud Storage reports a missing object, where S3 succeeds.
		return nil
	}
	return err
}
