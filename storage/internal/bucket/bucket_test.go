package bucket

import "testing"

func FuzzAPacksEntriesLieInsideIt(f *testing.F) {
	f.Add(append(append([]byte(packMagic), make([]byte, 32)...), 0, 0, 0, 9, 1), 1, int64(len(packMagic)+entryBytes+9))
	f.Add([]byte("sandbar bucket pack 2\n"), 0, int64(len(packMagic)))
	f.Fuzz(func(t *testing.T, data []byte, count int, size int64) {
		entries, err := parseEntries(pack{count: count, size: size}, data)
		if err == nil && string(data[:len(packMagic)]) != packMagic {
			t.Error("another format was read")
		}
		for _, e := range entries {
			if e.offset < int64(len(data)) || e.offset+e.length > size {
				t.Errorf("%+v lies outside a pack of %d bytes", e, size)
			}
		}
	})
}
