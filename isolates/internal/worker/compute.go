package worker

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/transform"

	"github.com/sandbar-edge/sandbar/isolates/internal/engine"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

var hashes = map[string]func() hash.Hash{
	"md5": md5.New, "sha1": sha1.New, "sha224": sha256.New224, "sha256": sha256.New,
	"sha384": sha512.New384, "sha512": sha512.New, "sha512-256": sha512.New512_256,
	"sha3-256": func() hash.Hash { return sha3.New256() },
	"sha3-384": func() hash.Hash { return sha3.New384() },
	"sha3-512": func() hash.Hash { return sha3.New512() },
}

var encodings = map[string]func([]byte) string{
	"hex":       hex.EncodeToString,
	"base64":    base64.StdEncoding.EncodeToString,
	"base64url": base64.RawURLEncoding.EncodeToString,
}

// urlHosts is IDNA as the URL standard sets it.
var urlHosts = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

var epoch = time.Now()

var errBadCall = errors.New("no such call")

// compute serves the calls that need no run.
func compute(op string, args, body []byte) (engine.Reply, error) {
	switch op {
	case "now": // to a tenth of a millisecond, as in browsers
		return text(strconv.FormatFloat(float64(time.Since(epoch)/(100*time.Microsecond))/10, 'f', 1, 64))
	case "arch":
		return text(strings.Replace(runtime.GOARCH, "amd64", "x64", 1))
	case "hashes":
		return engine.Reply{Data: wire.With(slices.Sorted(maps.Keys(hashes)), nil).Header}, nil
	case "digest":
		return decoded(args, func(d digest) (engine.Reply, error) { return d.sum(body) })
	case "random":
		return decoded(args, func(n uint32) (engine.Reply, error) {
			data := make([]byte, min(n, 1<<16))
			rand.Read(data)
			return engine.Reply{Data: data, Binary: true}, nil
		})
	case "encode":
		return decoded(args, func(name string) (engine.Reply, error) {
			if encodings[name] == nil || len(body) > 1<<27 {
				return engine.Reply{}, errors.New("the text would be too long for a string")
			}
			return text(encodings[name](body))
		})
	case "charset":
		return decoded(args, func(label string) (engine.Reply, error) {
			encoding, _ := htmlindex.Get(label)
			name, _ := htmlindex.Name(encoding) // empty for an unknown label
			return text(name)
		})
	case "decode":
		return decoded(args, func(d decoding) (engine.Reply, error) { return d.decode(body) })
	case "multipart":
		return decoded(args, func(contentType string) (engine.Reply, error) {
			return engine.Reply{Data: wire.With(parseForm(contentType, body), nil).Header}, nil
		})
	case "shell":
		return engine.Reply{Data: wire.With(parseShell(body), nil).Header}, nil
	case "idna":
		return decoded(args, func(domain string) (engine.Reply, error) {
			ascii, err := urlHosts.ToASCII(domain)
			if err != nil {
				ascii = ""
			}
			return text(ascii)
		})
	}
	return engine.Reply{}, errBadCall
}

// A digest with a KeyLength is an HMAC, whose key starts the data.
type digest struct {
	Algorithm string
	KeyLength *uint32
}

func (d digest) sum(data []byte) (engine.Reply, error) {
	newHash := hashes[d.Algorithm]
	if newHash == nil || d.KeyLength != nil && int(*d.KeyLength) > len(data) {
		return engine.Reply{}, errBadCall
	}
	h := newHash()
	if d.KeyLength != nil {
		h = hmac.New(newHash, data[:*d.KeyLength])
		data = data[*d.KeyLength:]
	}
	h.Write(data)
	return engine.Reply{Data: h.Sum(nil), Binary: true}, nil
}

// A decoding with Stream leaves an unfinished character unused.
type decoding struct {
	Charset string
	Stream  bool
}

func (d decoding) decode(data []byte) (engine.Reply, error) {
	encoding, err := htmlindex.Get(d.Charset)
	if err != nil {
		return engine.Reply{}, err
	}
	if len(data) > 64<<20 {
		return engine.Reply{}, errors.New("decode at most 64 MiB at a time, with {stream: true}")
	}
	out := make([]byte, 3*len(data)+utf8.UTFMax)
	n, used, err := encoding.NewDecoder().Transform(out, data, !d.Stream)
	if err != nil && err != transform.ErrShortSrc {
		return engine.Reply{}, err
	}
	decoded := string(out[:n])
	valid := !strings.ContainsRune(decoded, utf8.RuneError) || d.Charset == "utf-8" && utf8.Valid(data[:used])
	return engine.Reply{Data: wire.With(map[string]any{"text": decoded, "used": used, "valid": valid}, nil).Header}, nil
}
