package mesh

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"go.uber.org/goleak"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	key  = NewKey()
	echo = Method[string, string]{Name: "echo"}
)

func open(t *testing.T, self Peer, keys ...Key) (*Mesh, *rig.Port) {
	port := rig.NewPort(t)
	self.Address = port.LocalAddr().String()
	m, err := Open(Config{Self: self, Name: self.ID, Keys: keys, Conn: port, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	echo.Serve(m, func(_ context.Context, from, in string) (string, error) {
		if in == "fail" {
			return "", errors.New("/a/secret/path")
		}
		return from + ":" + in, nil
	})
	return m, port
}

func call(from, to *Mesh, in string) (string, error) {
	from.Learn(to.Self().ID, to.Self().Address)
	return echo.Call(context.Background(), from, to.Self().ID, in)
}

func TestOnlyNodesWithTheKeyClusterAndProtocolCanTalk(t *testing.T) {
	a, _ := open(t, Peer{ID: "a", Cluster: "one"}, key)
	for want, other := range map[string]func() (*Mesh, *rig.Port){
		"another cluster key": func() (*Mesh, *rig.Port) { return open(t, Peer{ID: "b", Cluster: "one"}, NewKey()) },
		"belongs to cluster":  func() (*Mesh, *rig.Port) { return open(t, Peer{ID: "c", Cluster: "two"}, key) },
		"speaks protocol": func() (*Mesh, *rig.Port) {
			return open(t, Peer{ID: "d", Cluster: "one", Protocol: Protocol + 2, Oldest: Protocol + 1}, key)
		},
	} {
		b, _ := other()
		for _, pair := range [][2]*Mesh{{a, b}, {b, a}} {
			_, err := call(pair[0], pair[1], "x")
			if _, refused := errors.AsType[*Refusal](err); !refused || !errors.Is(err, ErrUnsent) ||
				!strings.Contains(err.Error(), want) {
				t.Errorf("%v, want %q", err, want)
			}
		}
	}
	newer, _ := open(t, Peer{ID: "e", Cluster: "one", Protocol: Protocol + 1, Oldest: Protocol}, key)
	if got, err := call(newer, a, "x"); got != "e:x" {
		t.Errorf("a compatible build: %q, %v", got, err)
	}
	if _, err := call(newer, a, "fail"); !errors.Is(err, sandbox.Internal) || strings.Contains(err.Error(), "secret") {
		t.Errorf("a private error crossed as %v", err)
	}
}

// The calling end's own check is left out here, so that the serving end's is what refuses.
func TestACallerMustHoldTheKeyOfAVouchedCertificate(t *testing.T) {
	a, _ := open(t, Peer{ID: "a", Cluster: "one"}, key)
	self := Peer{ID: "b", Cluster: "one", Protocol: Protocol}
	member, _ := newIdentity(self, []Key{key})
	stranger, _ := newIdentity(self, []Key{NewKey()})
	borrowed := stranger.certificate
	borrowed.Certificate = [][]byte{borrowed.Certificate[0], member.certificate.Certificate[0]}
	for name, certificates := range map[string][]tls.Certificate{"member": {member.certificate}, "none": nil,
		"stranger": {stranger.certificate}, "borrowed": {borrowed}} {
		conn, err := quic.DialAddr(
			t.Context(),
			a.Self().Address,
			&tls.Config{NextProtos: []string{"sandbar"}, InsecureSkipVerify: true, Certificates: certificates},
			nil,
		)
		var answer reply[string]
		if err == nil {
			if q, err := conn.OpenStream(); err == nil {
				s := newStream(q, "a")
				s.Queue("echo")
				s.Send("x")
				s.Receive(&answer)
			}
			conn.CloseWithError(0, "")
		}
		if served := answer.Out == "b:x"; served != (name == "member") {
			t.Errorf("%s: served is %v", name, served)
		}
	}
}

func TestTheKeyRotatesInTwoSteps(t *testing.T) {
	next := NewKey()
	old, _ := open(t, Peer{ID: "old", Cluster: "one"}, key)
	both, _ := open(t, Peer{ID: "both", Cluster: "one"}, next, key)
	rotated, _ := open(t, Peer{ID: "rotated", Cluster: "one"}, next)
	for _, pair := range [][2]*Mesh{{old, both}, {both, old}, {both, rotated}, {rotated, both}} {
		if _, err := call(pair[0], pair[1], ""); err != nil {
			t.Error(err)
		}
	}
	if _, err := call(old, rotated, ""); err == nil {
		t.Error("the old key still works")
	}
}

func TestANodeWithoutAClusterCanOnlyGreet(t *testing.T) {
	a, _ := open(t, Peer{ID: "a", Cluster: "one"}, key)
	b, _ := open(t, Peer{ID: "b"}, key)
	if peer, err := b.Greet(t.Context(),
		strings.Replace(a.Self().Address, "127.0.0.1", "localhost", 1)); peer.Cluster != "one" {
		t.Fatal(peer, err)
	}
	if _, err := call(b, a, ""); err == nil {
		t.Error("it was served")
	}
	if _, err := call(a, b, ""); err == nil || (<-b.Found()).ID != "a" {
		t.Error("it served, or did not notice who called")
	}
	b.Enter("one")
	rig.Eventually(t, "a call", func() bool {
		_, err := call(b, a, "")
		return err == nil
	})
}

func TestANodeIsFoundAtItsNewAddressOnceItCalls(t *testing.T) {
	a, _ := open(t, Peer{ID: "a", Cluster: "one"}, key)
	b, port := open(t, Peer{ID: "b", Cluster: "one"}, key)
	for range 300 { // past quic-go's default limit of streams
		if _, err := call(a, b, ""); err != nil {
			t.Fatal(err)
		}
	}
	port.Cut(true)
	moved, _ := open(t, Peer{ID: "b", Cluster: "one"}, key)
	call(moved, a, "")
	if got, err := echo.Call(t.Context(), a, "b", "x"); got != "a:x" {
		t.Fatal(err)
	}
}

func TestNothingIsSentToANodeThatHasGoneSilent(t *testing.T) {
	a, _ := open(t, Peer{ID: "a", Cluster: "one"}, key)
	b, port := open(t, Peer{ID: "b", Cluster: "one"}, key)
	hungUp := make(chan struct{})
	b.Handle("wait", func(ctx context.Context, s *Stream) {
		s.Send(true)
		<-ctx.Done()
		hungUp <- struct{}{}
	})
	a.Learn("b", b.Self().Address)
	start := func(ctx context.Context) *Stream {
		s, err := a.Open(ctx, "b", Requests, "wait")
		if err != nil || s.Send(nil) != nil || s.Receive(new(bool)) != nil {
			t.Fatal(err)
		}
		return s
	}
	s := start(t.Context())
	port.Cut(true)
	rig.Eventually(t, "silence", s.Silent)
	if _, err := a.Open(t.Context(), "b", Requests, "wait"); !errors.Is(err, ErrUnsent) {
		t.Errorf("opening a stream: %v", err)
	}
	port.Cut(false)
	s.Close()
	<-hungUp

	time.Sleep(2 * redialPause)
	ctx, cancel := context.WithCancel(t.Context())
	defer start(ctx).Close()
	cancel()
	<-hungUp
	if _, err := (Method[int, int]{Name: "none"}).Call(t.Context(), a, "b", 0); !errors.Is(err, ErrUnsent) {
		t.Errorf("calling a service that is not there: %v", err)
	}
}

func TestKeysAreReadAsPeopleSaveThem(t *testing.T) {
	other := NewKey()
	keys, err := ParseKeys("\ufeff" + strings.ToUpper(key.Text()) + " ,\r\n\r\n" + other.Text() + "\r\n")
	if err != nil || len(keys) != 2 || keys[0] != key || keys[1] != other {
		t.Error(err)
	}
	for _, bad := range []string{"password", key.Text()[:40], key.Text() + "00", key.Text()[4:]} {
		if _, err := ParseKeys(bad); err == nil || strings.Contains(err.Error(), bad) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func FuzzKeys(f *testing.F) {
	f.Add(Key{1}.Text() + "," + Key{2}.Text())
	f.Fuzz(func(t *testing.T, text string) {
		keys, _ := ParseKeys(text)
		for _, k := range keys {
			if !strings.Contains(strings.ToLower(text), k.Text()) {
				t.Errorf("%s is not in %q", k.Text(), text)
			}
		}
	})
}

func FuzzAMessageIsReadWholeOrNotAtAll(f *testing.F) {
	f.Add([]byte("\xff\xff\xff\xff"), 0)
	f.Add([]byte("some bytes"), 6)
	f.Add(make([]byte, 3<<20), 5<<19)
	f.Fuzz(func(t *testing.T, data []byte, cut int) {
		readFrame(bytes.NewReader(data), new(any))
		frame, _ := appendFrame(nil, data)
		var got []byte
		if err := readFrame(bytes.NewReader(frame), &got); err != nil || !bytes.Equal(got, data) {
			t.Fatal(err)
		}
		if cut >= 0 && cut < len(frame) && readFrame(bytes.NewReader(frame[:cut]), &got) == nil {
			t.Errorf("%d of %d bytes were taken for a message", cut, len(frame))
		}
	})
}
