package sparse

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAFileComesBackFromItsDifferenceWithABase(t *testing.T) {
	for seed := range byte(20) {
		source := rand.NewChaCha8([32]byte{seed})
		dir := t.TempDir()
		random := rand.New(source)
		size := 1 + random.Int64N(4<<20)
		base := dir + "/base"
		file := dir + "/file"
		scribble := func(name string) (written int) {
			f, _ := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
			defer f.Close()
			for range random.IntN(4) {
				data := make([]byte, random.IntN(20_000))
				if random.IntN(3) > 0 { // or else zeros
					source.Read(data)
				}
				f.WriteAt(data, random.Int64N(size))
				written++
			}
			f.Truncate(size)
			return written
		}
		scribble(base)
		if Copy(base, file) != nil {
			t.Fatal("no copy")
		}
		writes := scribble(file)
		blocks := -1
		Read(file, base, "")(func(sandbox.DiffPart) error {
			blocks++
			return nil
		})
		want, _ := os.ReadFile(file)
		for i, under := range []string{base, ""} {
			back := fmt.Sprint(dir, "/back", i)
			err := Write(back, under, Read(file, under, ""))
			got, _ := os.ReadFile(back)
			if err != nil || !bytes.Equal(got, want) || blocks > 2*writes ||
				Used(back) > 200<<10 {
				t.Errorf(
					"seed %d: %v; %d blocks for %d writes, and %d bytes used",
					seed,
					err,
					blocks,
					writes,
					Used(back),
				)
			}
		}
	}
}
