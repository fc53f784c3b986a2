package claims

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

func record(id, args, entry, result string) *state.Record {
	config := netconf.Parse([]byte(entry))
	rec := &state.Record{Progress: state.NewProgress(state.Attached, state.Added, len(config.Chain.Delegates))}
	rec.Key, rec.CNIArgs, rec.Chain, rec.Result = state.Key{Network: "pods", ContainerID: id, IfName: "eth0"}, args, config.Chain, []byte(result)
	return rec
}

func TestClaimsOfARecord(t *testing.T) {
	rec := record("a", "K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web;IP=10.0.0.5,nonsense;MAC=02-00-00-00-00-0A",
		`{"deviceID":"0000:03:02.0","args":{"cni":{"ips":["10.0.0.4"]}},"runtimeConfig":{"ips":["FD00::0003/64"],"mac":"02:00:00:00:00:0a"},
		"delegates":[{"type":"host-device","device":"vf0","ipam":{"addresses":[{"address":"10.0.0.2/24"}]}},{"type":"other","device":"no","ips":7}]}`,
		`{"interfaces":[{"name":"eth0","mac":"02:00:00:00:00:01"},{"name":"eth0","mac":"02:00:00:00:00:02","sandbox":"/x"}],"ips":[{"address":"10.0.0.2/24"},{"address":"127.0.0.1/8"}]}`)
	s := Of(rec)
	got := fmt.Sprint(s.Pod, s.Addresses, s.MACs, s.Devices)
	if want := "shop/web[10.0.0.2 10.0.0.4 10.0.0.5 fd00::3] [02:00:00:00:00:0a 02:00:00:00:00:02] [0000:03:02.0 vf0]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWithout(t *testing.T) {
	got := Without([]byte(`{"ips":[{"address":"10.0.0.2/24"},{"address":"fd00::2/64","interface":1}],"x":1}`), []netip.Addr{netip.MustParseAddr("10.0.0.2")})
	if want := `{"ips":[{"address":"fd00::2/64","interface":1}],"x":1}`; string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestIndexIsOnlyAHint(t *testing.T) {
	store := state.Store{DataDir: filepath.Join(t.TempDir(), "data"), RunDir: filepath.Join(t.TempDir(), "run")}
	if store.PrepareDataDir() != nil || store.PrepareRunDir() != nil {
		t.Fatal("no store")
	}
	index, ips := Index{store}, func(last ...int) string {
		var list []string
		for _, n := range last {
			list = append(list, fmt.Sprintf(`{"address":"10.0.0.%d/24"}`, n))
		}
		return `{"ips":[` + strings.Join(list, ",") + `]}`
	}
	var many []int
	for n := range 40 {
		many = append(many, n+2)
	}
	for id, result := range map[string]string{"indexed": ips(2), "unindexed": ips(2), "too long for a name": ips(many...), "other": ips(3), "unindexed other": ips(3)} {
		rec := record(id, "", `{"delegates":[{"type":"a"}]}`, result)
		file, err := store.Create(rec, false)
		if err != nil {
			t.Fatal(err)
		}
		if file.Close(); !strings.HasPrefix(id, "unindexed") {
			index.Publish("", index.Entry(rec))
		}
		if id == "other" {
			// Were it read, this would cast doubt.
			_, _ = os.Truncate(store.RecordPath(rec.Name()), 0), os.WriteFile(store.PinPath(rec.Name()), nil, 0o600)
		}
	}
	rivals, err := index.Rivals(Of(record("new", "", `{}`, ips(2))), InAllocation)
	if len(rivals) != 3 || err != nil {
		t.Errorf("got %v, %v", rivals, err)
	}
	if _, err := index.Rivals(Of(record("new", "", `{}`, ips(3))), InAllocation); err == nil {
		t.Error("an unreadable rival went unnoticed")
	}
}

func TestIndexThatIsWhole(t *testing.T) {
	store := state.Store{DataDir: t.TempDir() + "/data", RunDir: t.TempDir() + "/run"}
	if err := errors.Join(store.PrepareDataDir(), store.PrepareRunDir()); err != nil {
		t.Fatal(err)
	}
	index, result := Index{store}, func(n int) string { return fmt.Sprintf(`{"ips":[{"address":"10.0.0.%d/24"}]}`, n%100) }
	for n := range 300 {
		rec := record(fmt.Sprint(n), "", `{}`, result(n))
		file, err := store.Create(rec, false)
		if err != nil {
			t.Fatal(err)
		}
		file.Close()
		index.Publish("", index.Entry(rec))
	}
	expectThree := func() {
		t.Helper()
		if rivals, err := index.Rivals(Of(record("new", "", `{}`, result(7))), InAllocation); len(rivals) != 3 || err != nil {
			t.Errorf("got %v, %v", rivals, err)
		}
	}
	expectThree()
	// As many entries as records, but not the same.
	index.Withdraw(record("107", "", `{}`, "").Name(), "")
	index.Publish("", index.Entry(record("orphan", "", `{}`, result(8))))
	expectThree()
}

func TestTheGuardFindsAnIDThatAnEarlierReleaseDidNotIndex(t *testing.T) {
	store := state.Store{DataDir: t.TempDir() + "/data", RunDir: t.TempDir() + "/run"}
	if err := errors.Join(store.PrepareDataDir(), store.PrepareRunDir()); err != nil {
		t.Fatal(err)
	}
	index := Index{store}
	for _, network := range []string{"old", "new"} {
		rec := record("web", "", `{}`, `{"ips":[{"address":"10.0.0.2/24"}]}`)
		rec.Network = network
		file, err := store.Create(rec, false)
		if err != nil {
			t.Fatal(err)
		}
		file.Close()
		earlier := index.prefix(rec.Name()) + strings.Join(Of(rec).hashes(), "")
		index.Publish("", map[string]string{"old": earlier, "new": index.Entry(rec)}[network])
	}
	for id, want := range map[string]int{"web": 2, "db": 0} {
		if rivals, err := index.Rivals(Of(record(id, "", `{}`, "")), InAllocation); len(rivals) != want || err != nil {
			t.Errorf("%s: got %v, %v", id, rivals, err)
		}
	}
}
