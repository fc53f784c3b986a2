package teardown

import (
	"testing"
	"time"

	"cni-ledger/state"
)

func TestNewestGoesFirst(t *testing.T) {
	var records []*state.Record
	for _, added := range []int64{2, 1, 3} {
		records = append(records, &state.Record{Intent: state.Intent{Created: time.Unix(added, 0)}})
	}
	Sort(records)
	for i, rec := range records {
		if rec.Created.Unix() != int64(3-i) {
			t.Errorf("position %d has the record of %d", i, rec.Created.Unix())
		}
	}
}
