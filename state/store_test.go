package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"cni-ledger/lock"
	"cni-ledger/state/pin"
)

func newStore(t *testing.T) Store {
	s := Store{DataDir: filepath.Join(t.TempDir(), "data"), RunDir: filepath.Join(t.TempDir(), "run")}
	if err := errors.Join(s.PrepareDataDir(), s.PrepareRunDir()); err != nil {
		t.Fatal(err)
	}
	return s
}

// sample is what testdata/format-1.record holds. It sets every field.
func sample() *Record {
	at := time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)
	return &Record{
		Intent: Intent{
			Key: Key{"pods", "0123abcd", "eth0"}, Created: at, BootID: "4f0c9c1e-boot",
			Options: Options{MaxHold: 10 * time.Minute, OrphanGrace: 30 * time.Second, StopOnDelError: true, Reaper: true},
			Netns: pin.Ref{
				Path: "/run/netns/web", ID: pin.ID{Inode: 4026532300, Cookie: 17},
				View: pin.View{PID: 4026531836, Mount: 4026531841, Net: 4026531840}, Dir: pin.FileID{Device: 25, Inode: 900},
			},
			Pin: "/run/cni-ledger/pins/web", Within: []Name{"outer"}, Devices: []string{"0000:03:02.0"},
			CNIArgs: "K8S_POD_NAME=web", CNIPath: "/opt/cni/bin", Path: "/usr/sbin:/usr/bin",
			Chain: Chain{
				CNIVersion: "1.1.0", RuntimeConfig: Object{"mac": []byte(`"02:00:00:00:00:01"`)}, Inherited: Object{"deviceID": []byte(`"0000:03:02.0"`)},
				Delegates: []Delegate{
					{Type: "ovs", Timeout: time.Minute, CNIVersion: "1.0.0", RuntimePath: true, Config: Object{"type": []byte(`"ovs"`), "id": []byte("18446744073709551615")}},
				},
			},
		},
		Progress: Progress{
			State: Removing, Call: &Call{Token: "owner.01", PID: 41, Session: 1, Start: 1234}, Link: 2, LinkChecked: true, Alias: "/proc/7/ns/net",
			Steps:          []Step{{Stage: Started, AddFailed: true, AddTook: time.Second, DelTook: time.Millisecond, DelFailures: 2, Error: "busy"}},
			AbandonedSince: at.Add(time.Minute), RemovingSince: at.Add(2 * time.Minute), NextRetry: at.Add(3 * time.Minute),
			Cause: "the runtime sent DEL", Attempts: 2, LastError: "ovs failed DEL: busy",
			Result: []byte(`{"cniVersion":"1.1.0","ips":[{"address":"10.88.0.2/24"}]}`),
		},
	}
}

// Nodes upgrade under running pods. Never change this fixture: add one for each new format.
func TestFormat1StillOpens(t *testing.T) {
	s, want := newStore(t), sample()
	const name = "357bc5e53b6725e2415e84007b22cb28-049c287ed3e2d554fabbbf40"
	fixture, err := os.ReadFile("testdata/format-1.record")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(s.DataDir, "records", name), fixture, 0o600); err != nil {
		t.Fatal(err)
	}
	file, got, err := s.Open(want.Name())
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v\nwant %+v", got, err, want)
	}
	file.Close()
	if got := (Store{DefaultDataDir, DefaultRunDir}).PinPath(name); got != "/run/cni-ledger/pins/fbb0c247."+name {
		t.Errorf("pins have moved to %s", got)
	}
}

// A save that stops after any number of bytes leaves the earlier progress.
func TestSaveIsAtomicAndBounded(t *testing.T) {
	s, rec := newStore(t), sample()
	file, err := s.Create(rec, true)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, _, err := s.Open(rec.Name()); !errors.Is(err, lock.ErrBusy) || !s.Busy(rec.Name()) {
		t.Fatalf("a second Open gave %v", err)
	}
	if _, err := s.Create(rec, false); !errors.Is(err, os.ErrExist) {
		t.Fatalf("a second Create gave %v", err)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		before, _ := os.ReadFile(file.path)
		earlier := rec.LastError
		rec.LastError = strings.Repeat("x", random.IntN(9000))
		if err := file.Save(&rec.Progress); err != nil {
			t.Fatal(err)
		}
		after, _ := os.ReadFile(file.path)
		if got, err := s.Read(rec.Name()); err != nil || !reflect.DeepEqual(got, rec) || len(after) > 32<<10 {
			t.Fatalf("read %+v, %v from %d bytes", got, err, len(after))
		}
		copy(after, before[:headerSize])
		if got, _, err := decodeRecord(after); err != nil || got.Damage != "" || got.LastError != earlier {
			t.Fatalf("under the old header: %+v, %v", got, err)
		}
	}
}

func TestEveryCutIsNoticed(t *testing.T) {
	whole, h, _ := encodeRecord(sample())
	for size := range len(whole) {
		rec, _, err := decodeRecord(whole[:size])
		switch {
		case size < h.Intent.end():
			if !errors.Is(err, ErrDamaged) {
				t.Fatalf("%d bytes gave %v", size, err)
			}
		case err != nil || rec.Damage == "":
			t.Fatalf("%d bytes gave %+v, %v", size, rec, err)
		case size < h.Progress.end() && (rec.State != Attached || len(rec.Owed()) != 1):
			t.Fatalf("lost progress reads as %+v", rec.Progress)
		}
	}
}

func FuzzDecodeRecord(f *testing.F) {
	whole, h, _ := encodeRecord(sample())
	f.Add(whole, whole[h.Intent.Offset:h.Intent.end()], whole[h.Progress.Offset:h.Progress.end()])
	f.Add([]byte(`{"format":2}`), []byte(`{}`), []byte(`{"state":"adding","steps":[{}]}`))
	f.Add([]byte(`{"format":1,"intent":{"offset":9223372036854775807,"length":1}}`), []byte(`null`), []byte("null\n{"))
	f.Fuzz(func(t *testing.T, file, intent, progress []byte) {
		// The second file has good checksums, so that the fuzzer gets past them.
		line, _ := header{Format: Format, Intent: extentOf(intent, headerSize)}.pointTo(progress).encode()
		for _, data := range [][]byte{file, bytes.Join([][]byte{line, intent, progress}, nil)} {
			rec, _, err := decodeRecord(data)
			if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewer) {
				t.Fatalf("unclassified: %v", err)
			}
			if err == nil && len(rec.Steps) != len(rec.Chain.Delegates) {
				t.Fatalf("%d steps for %d delegates", len(rec.Steps), len(rec.Chain.Delegates))
			}
		}
	})
}

func TestTombstonesAreBounded(t *testing.T) {
	s := newStore(t)
	var last Name
	for i, buried := 0, 0; buried < 3*shardLimit; i++ {
		if name := (Key{"pods", fmt.Sprint(i), "eth0"}).Name(); name[0] == '0' {
			if err := s.WriteTombstone(name, Finished); err != nil {
				t.Fatal(err)
			}
			last, buried = name, buried+1
		}
	}
	if files, _ := fileNames(s.shard(last)); len(files) > shardLimit || len(files) < shardKeep || s.Tombstone(last) != Finished {
		t.Fatalf("%d tombstones, and the newest is %q", len(files), s.Tombstone(last))
	}
}

func TestLogIsBounded(t *testing.T) {
	s := newStore(t)
	for range 3 * maxLogSize / maxTextSize / 2 {
		s.Log(Event{Op: "DEL", Note: strings.Repeat("é", 9000)}.Finish(errors.New(strings.Repeat("x", 9000))))
	}
	paths, _ := filepath.Glob(s.LogPath() + "*")
	if len(paths) != 2 {
		t.Fatalf("log files: %v", paths)
	}
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		if len(data) > maxLogSize+4*maxTextSize {
			t.Errorf("%s has %d bytes", path, len(data))
		}
		for line := range bytes.Lines(data) {
			if !json.Valid(line) {
				t.Fatalf("not JSON: %s", line)
			}
		}
	}
}

func TestOnlyAWaitForAPodIsNeverStuck(t *testing.T) {
	for name, c := range map[string]struct {
		Step
		from, want State
	}{
		"it fails":                    {Step{Stage: Added, DelFailures: 1}, Attached, Stuck},
		"it waits for a pod":          {Step{Stage: Added, Waiting: "a pod"}, Attached, Removing},
		"it waits in doubt":           {Step{Stage: Added, Waiting: "unreadable", InDoubt: true}, Attached, Stuck},
		"an earlier release's record": {Step{Stage: Added, Waiting: "a pod"}, Stuck, Removing},
	} {
		now := time.Now()
		rec := &Record{Progress: Progress{State: c.from, Steps: []Step{c.Step}}}
		rec.Options.MaxHold = time.Minute
		rec.BeginRemoval("test", now, false)
		rec.Postpone(errors.New("unfinished"), now.Add(time.Minute))
		if rec.State != c.want || !rec.HoldHasEnded() {
			t.Errorf("%s: it is %s, and its hold has ended: %v", name, rec.State, rec.HoldHasEnded())
		}
	}
}
