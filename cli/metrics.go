package cli

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"cni-ledger/state"
)

func defineMetrics(flags *pflag.FlagSet) func(*session) error {
	textfile := flags.String("textfile", "", "replace this file atomically instead of printing")
	return func(s *session) error {
		text, err := gatherMetrics(s.store)
		if err != nil {
			return err
		}
		if *textfile != "" {
			return replaceFile(*textfile, bytes.NewReader(text), attributes{mode: 0o644}, nil)
		}
		_, err = s.stdout.Write(text)
		return err
	}
}

func gatherMetrics(store state.Store) ([]byte, error) {
	records, unreadable, recordsErr := store.ReadAll()
	pins, pinsErr := store.Pins()
	counters, countersErr := store.Counters()
	setAside, setAsideErr := store.SetAsidePaths()
	if err := errors.Join(recordsErr, pinsErr, countersErr, setAsideErr); err != nil {
		return nil, err
	}
	attachments := map[string]map[state.State]int{}
	var oldest time.Duration
	for _, rec := range records {
		network := state.Printable(rec.Network)
		if attachments[network] == nil {
			attachments[network] = map[state.State]int{}
		}
		attachments[network][rec.State]++
		if !rec.RemovingSince.IsZero() {
			oldest = max(oldest, time.Since(rec.RemovingSince))
		}
	}
	reaper := 0.0
	if store.ReaperRuns() {
		reaper = 1
	}

	var text bytes.Buffer
	family := func(name, kind, help string) {
		fmt.Fprintf(&text, "# HELP cni_ledger_%s %s\n# TYPE cni_ledger_%[1]s %[3]s\n", name, help, kind)
	}
	single := func(name, kind, help string, value float64) {
		family(name, kind, help)
		fmt.Fprintf(&text, "cni_ledger_%s %g\n", name, value)
	}
	family("attachments", "gauge", "Attachments in the ledger.")
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	for _, network := range slices.Sorted(maps.Keys(attachments)) {
		for _, at := range state.States {
			fmt.Fprintf(&text, "cni_ledger_attachments{network=\"%s\",state=\"%s\"} %d\n", escape.Replace(network), at, attachments[network][at])
		}
	}
	single("pins", "gauge", "Network namespaces that the ledger holds, counted once for each attachment.", float64(len(pins)))
	single("oldest_teardown_age_seconds", "gauge", "Age of the oldest unfinished teardown, or 0.", oldest.Round(time.Millisecond).Seconds())
	single("unreadable_records", "gauge", "Records that are damaged, set aside or of a newer format.", float64(len(unreadable)+len(setAside)))
	single("reaper_running", "gauge", "Whether a reaper is running.", reaper)
	single("rollbacks_total", "counter", "ADDs that failed and were handed to the teardown.", float64(counters.Rollbacks))
	single("reaped_total", "counter", "Attachments that the reaper, gc or GC tore down.", float64(counters.Reaped))
	single("failed_dels_total", "counter", "Failed DELs of a delegate.", float64(counters.FailedDELs))
	return text.Bytes(), nil
}
