package backups

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

func TestARestoreUsesOnlyThePartsThatAreWhole(t *testing.T) {
	var file bytes.Buffer
	taken := &backupRun{out: backup.NewWriter(&file)}
	taken.out.Put(backup.Start, start{Cluster: "c"})
	write := func(size int, holed bool, failure error) {
		err := taken.part(backup.Family, family{}, holed, func(to io.Writer) error {
			to.Write(make([]byte, size))
			return failure
		})
		if err != failure {
			t.Fatalf("a part of %d bytes gave %v, want %v", size, err, failure)
		}
	}
	corrupt := sandbox.Corrupt.Errorf("a chunk is lost")
	write(1, false, nil)
	write(2, false, corrupt)
	write(3, true, corrupt)
	write(smallPart+4, false, errors.New("the node died"))
	write(smallPart+5, false, nil)
	taken.out.Put(backup.Finish, backup.Summary{})

	var sizes []int
	r := &restoreRun{in: backup.NewReader(&file), loads: &errgroup.Group{}}
	use := func(data io.Reader) error {
		content, err := io.ReadAll(data)
		if err == nil {
			sizes = append(sizes, len(content))
		}
		return err
	}
	for {
		kind, _, err := r.in.Next()
		if err == io.EOF {
			break
		}
		if kind == backup.Family {
			err = errors.Join(r.part("node", use), r.loads.Wait())
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if want := []int{1, 3, smallPart + 5}; !slices.Equal(sizes, want) {
		t.Errorf("restored parts of %v bytes, want %v", sizes, want)
	}
}

func TestASummaryListsEachOmissionOnceAndCountsTheExcess(t *testing.T) {
	var all tally
	all.omit("item %d", 0)
	for i := range maxOmissions + 2 {
		all.omit("item %d", i)
	}
	got := all.total().Omissions
	if got[1] != "item 1" || got[maxOmissions] != "and 2 more" {
		t.Errorf("the second is %q, and the last is %q", got[1], got[len(got)-1])
	}
}

func TestTheStartFrameNamesOnlyCoveredJurisdictionsButEveryBucket(t *testing.T) {
	taken := &backupRun{covers: func(jurisdiction string) bool { return jurisdiction == "eu" }}
	nodes := map[string]placement.Node{
		"1": {Jurisdiction: "eu"},
		"2": {Jurisdiction: "eu"},
		"3": {Jurisdiction: "us", Bucket: "b"},
	}
	var settings placement.Settings
	settings.Nodes = nodes
	got := taken.startFrame(settings)
	if !slices.Equal(got.Jurisdictions, []string{"eu"}) || !slices.Equal(got.Buckets, []string{"b"}) {
		t.Errorf("got %+v", got)
	}
}
