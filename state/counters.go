package state

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"cni-ledger/lock"
)

// Counters are the ledger's running totals. They are not synced, so a power
// failure may reset them.
type Counters struct {
	Rollbacks  uint64 `json:"rollbacks"`
	Reaped     uint64 `json:"reaped"`
	FailedDELs uint64 `json:"failedDels"`
	// DevicesHome counts the devices that the ledger itself moved to the host.
	DevicesHome uint64 `json:"devicesHome,omitempty"`
}

const counterWait = 250 * time.Millisecond

func (s Store) countersPath() string { return filepath.Join(s.DataDir, "counters") }

// Count adds to the counters. Like Log, it gives up rather than hold up a pod.
func (s Store) Count(add Counters) {
	file, err := os.OpenFile(s.countersPath(), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	ctx, cancel := context.WithTimeout(context.Background(), counterWait)
	defer cancel()
	if lock.Retry(ctx, func() error { return lockFile(file) }) != nil {
		return
	}
	data, err := io.ReadAll(file)
	if err != nil {
		return
	}
	total := decodeCounters(data)
	total.Rollbacks += add.Rollbacks
	total.Reaped += add.Reaped
	total.FailedDELs += add.FailedDELs
	total.DevicesHome += add.DevicesHome
	if line, err := json.Marshal(total); err == nil {
		_, _ = file.WriteAt(append(line, '\n'), 0)
	}
}

// Counters returns the totals.
func (s Store) Counters() (Counters, error) {
	data, err := os.ReadFile(s.countersPath())
	return decodeCounters(data), ignoreMissing(err)
}

func decodeCounters(data []byte) (total Counters) {
	_ = json.NewDecoder(bytes.NewReader(data)).Decode(&total)
	return total
}
